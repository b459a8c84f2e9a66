"""Small synthetic data, and quick ways to train on it."""

import contextlib
import itertools
import multiprocessing.connection
import os
import pickle
import socket
import tempfile
import traceback
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from crossfield.jobs.training import torchrun
from crossfield.jobs.training.job import resume, train
from crossfield.jobs.training.worker import quiet_libraries
from crossfield.pipeline.checkpoints.store import best_checkpoint
from crossfield.pipeline.config.evaluation import EvaluationSettings
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.data.loader import Loader
from crossfield.pipeline.data.manifest import Dataset
from crossfield.pipeline.events import ignore
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.training.stages import stages_of
from crossfield.pipeline.training.worker import Worker, lone_process_group

COLUMNS = {
    "label": "label",
    "user": "categorical",
    "item": "categorical",
    "place": "categorical",
    "price": "dense",
    "count": {"role": "dense", "bucket": True, "scale": "log"},
    "clicked": {"role": "multi_hot", "pooling": "mean", "vocabulary": "item"},
    "tags": {"role": "multi_hot", "pooling": "sum"},
    "topics": {"role": "multi_hot", "pooling": "weighted"},
}

# Ranks fork from a server that has paid for the imports once.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    ["tests.support", "crossfield.pipeline.training.run", "crossfield.jobs.training.launcher"]
)
# Each of pytest's workers has a thousand of its own.
_PORTS = itertools.count(20_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


def write_small(path, rows=1250, seed=0, ids=12):
    """Every kind of column. The label depends on the (user, item) pair, and on neither alone."""
    random = np.random.default_rng(seed)

    def bag(prefix, weighted=False):
        chosen = random.choice(ids, random.integers(4), replace=False)
        return "|".join(
            f"{prefix}{v}" + f":{random.uniform(0.5, 2):.2f}" * weighted for v in chosen
        )

    lines = [",".join(COLUMNS)]
    for user, item, place in random.integers(ids, size=(rows, 3)):
        label = int((user + item) % 2 == (random.random() < 0.9))
        numbers = f"{random.normal():.3f},{random.integers(50)}"
        bags = f"{bag('i')},{bag('t')},{bag('o', weighted=True)}"
        lines.append(f"{label},u{user},i{item},p{place % 2},{numbers},{bags}")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n")
    return Path(path)


def small_config(workdir):
    data = Path(workdir) / "small.csv"
    if not data.exists():
        write_small(data)
    return {
        "workdir": str(workdir),
        "data": {"path": str(data), "columns": COLUMNS},
        "train": {
            "batch_size": 128,
            "precision": "fp32",
            "epochs": 1,
            "plateau_decay": 1,
            "patience": 2,
            "tables": {"embedding": {"lr": 0.01, "l2": 0}},
        },
        "tracking": {"enabled": False},
    }


def small_settings(workdir, *overrides):
    return load_settings(small_config(workdir), overrides)


def train_small(workdir, *overrides, listener=ignore):
    return train(small_settings(workdir, *overrides), listener)


def trainer_scores(run_folder, split="test"):
    """Raw outputs of a run's best checkpoint, from the sharded tables."""
    from crossfield.pipeline.training.sharded_model import ShardedModel

    run = Run(Location.of(run_folder))
    dataset = Dataset.open(Location(run.record().dataset))
    model = build_model(run.model_choice(), dataset.encoding.features())
    stage = stages_of(model, run.record().settings.train)[-1]
    quiet_libraries()
    with lone_process_group("cpu"):
        sharded = ShardedModel(stage, dataset.encoding, Worker(0, 1, torch.device("cpu")))
        sharded.load(best_checkpoint(run.trained()), optimizers=False)
        sharded.set_training(False)
        batches = Loader(dataset, split, 0, 1).in_order(4096)
        task, name = stage.task(dataset, EvaluationSettings()), model.features.target.name
        return torch.cat([task.outputs(batch, sharded.score)[name] for batch in batches]).numpy()


def sharded_for_steps(settings, dataset, worker):
    """The model of these settings, ready for `train_step`."""
    from crossfield.pipeline.training.network import Step
    from crossfield.pipeline.training.sharded_model import ShardedModel

    stage = stages_of(build_model(settings.model, dataset.encoding.features()), settings.train)[-1]
    losses = stage.task(dataset, settings.evaluation).losses
    step = Step(losses, settings.train.batch_size, worker.count)
    sharded = ShardedModel(stage, dataset.encoding, worker, step)
    sharded.tables.initialise(settings.seed)
    return sharded


def run_ranks(function, count, *arguments):
    """Call `function(*arguments)` on each rank of a gloo group, and give the results by rank."""
    with tempfile.TemporaryDirectory() as folder:
        return _in_processes(_in_group, count, f"{folder}/store", function, arguments)


def assert_sharded(result, sharding):
    """Every table is placed as asked, but for one with too few rows to give each rank some."""
    assert sharding in {table["sharding"] for table in result["tables"]}
    for table in result["tables"]:
        shards = len(torch.arange(table["rows"]).chunk(result["workers"]))
        stays_whole = sharding == "row_wise" and shards < result["workers"]
        assert table["sharding"] == ("table_wise" if stays_whole else sharding), table


def train_on_ranks(settings, count):
    """`train` on several workers, launched as by torchrun, which is far quicker than Ray."""
    return as_torchrun(count, settings, train, settings)


def resume_on_ranks(run_folder, count, *overrides):
    run = Run(Location.of(run_folder))
    return as_torchrun(count, run.record().settings, resume, run, overrides)


def as_torchrun(count, settings, function, *arguments):
    """The first rank calls `function`; the others follow it."""
    return _in_processes(_torchrun_rank, count, free_port(), settings, function, arguments)[0]


def free_port():
    """Below the kernel's own range, so that no connection takes it before its server starts."""
    while True:
        port = next(_PORTS)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def _in_group(rank, count, store, function, arguments):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=count)
    quiet_libraries()
    result = function(*arguments)
    dist.barrier()
    return result


def _torchrun_rank(rank, count, port, settings, function, arguments):
    os.environ.update(
        TORCHELASTIC_RUN_ID="test",
        RANK=str(rank),
        WORLD_SIZE=str(count),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
    )
    return torchrun.follow(settings) if rank else function(*arguments)


def _in_processes(function, count, *arguments):
    pipes = [_PROCESSES.Pipe(duplex=False) for _ in range(count)]
    processes = [
        _PROCESSES.Process(target=_report, args=(sender, function, (rank, count, *arguments)))
        for rank, (_, sender) in enumerate(pipes)
    ]
    results, waiting = {}, [receiver for receiver, _ in pipes]
    try:
        for process, (_, sender) in zip(processes, pipes, strict=True):
            process.start()
            sender.close()
        while waiting:
            ready = multiprocessing.connection.wait(waiting, timeout=300)
            assert ready, "the ranks hang"
            for receiver in ready:
                waiting.remove(receiver)
                failure, results[receiver] = pickle.loads(receiver.recv_bytes())
                assert not failure, failure
    finally:
        for process in processes:
            if process.pid:
                process.kill()
                process.join()
    return [results[receiver] for receiver, _ in pipes]


def _report(sender, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    try:
        outcome = None, function(*arguments)
    except BaseException:
        outcome = traceback.format_exc(), None
    sender.send_bytes(pickle.dumps(outcome))
