"""Checks an installation by using it."""

import platform
import shutil
from collections.abc import Iterator

from crossfield.pipeline.embedding.installation import (
    check_gpus,
    check_packages,
    installed,
    load_kernels,
)
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.machine import lacking_to_compile, usable_cpus

PACKAGES = ("crossfield", "torch", "torchrec", "fbgemm-gpu", "fbgemm-gpu-cpu", "ray", "mlflow")


def examine() -> Iterator[tuple[str, str]]:
    """Findings by subject. The first fault raises, with its fix."""
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield from ((name, version) for name in PACKAGES if (version := installed(name)))
    check_packages()

    import torch

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    yield "devices", ", ".join([f"{usable_cpus()} cores", *gpus])
    if not gpus and shutil.which("nvidia-smi") and torch.version.cuda is None:
        yield "note", "this torch is built for CPUs only; to use a GPU, install the cuda extra"
    lacking = lacking_to_compile()
    yield (
        "compiler",
        f"long runs go without torch.compile, for lack of {lacking}" if lacking else "ready",
    )
    if gpus:
        check_gpus()
    load_kernels(cuda=bool(gpus))
    yield "fused step", _fused_step("cuda:0" if gpus else "cpu")


def _fused_step(device_name: str) -> str:
    import torch

    from crossfield.jobs.training.worker import quiet_libraries
    from crossfield.models.features import Bag
    from crossfield.pipeline.config.model import build_model
    from crossfield.pipeline.config.settings import Settings
    from crossfield.pipeline.data.batch import Batch
    from crossfield.pipeline.data.manifest import EncodedField, Encoding
    from crossfield.pipeline.tasks.objectives import Logistic
    from crossfield.pipeline.training.network import Step
    from crossfield.pipeline.training.sharded_model import ShardedModel
    from crossfield.pipeline.training.stages import stages_of
    from crossfield.pipeline.training.worker import Worker, lone_process_group

    quiet_libraries()
    settings, device = Settings(), torch.device(device_name)
    fields = [EncodedField(name=name, size=4, vocabulary=name) for name in "ab"]
    encoding = Encoding.model_construct(raw=settings.data, fields=fields, dense=[])
    stage = stages_of(build_model(settings.model, encoding.features()), settings.train)[-1]
    bags = dict.fromkeys("ab", Bag(torch.arange(4)))
    batch = Batch(bags, torch.empty(4, 0), labels={"label": torch.ones(4)}, global_rows=4)
    with lone_process_group(device.type):
        worker = Worker.of_group(device, None)
        bf16 = worker.uses_bf16("auto")
        step = Step(lambda s, y: Logistic().losses(s["label"], y["label"]), 4, bf16=bf16)
        model = ShardedModel(stage, encoding, worker, step)
        model.tables.initialise(0)
        table = model.tables.kernels[0].shards[0].weight
        before = table.clone()
        model.train_step(iter([model.feed(batch)]), step=1, rate_scale=1.0)
        if torch.equal(table, before):
            raise UserError("A fused step left the table unchanged. Reinstall FBGEMM.")
    return f"works on {device}, with dense layers in {'bf16' if bf16 else 'fp32'}"
