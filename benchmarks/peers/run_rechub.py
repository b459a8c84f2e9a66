"""torch-rechub, through its own loader and trainer. See harness.py."""

from collections.abc import Callable
from pathlib import Path

from harness import Rows, encode, fused_adam, main
from sizes import BATCH, DIM, SIZES
from torch.utils.data import DataLoader
from torch_rechub.basic.features import SparseFeature
from torch_rechub.models import ranking
from torch_rechub.trainers import CTRTrainer
from torch_rechub.utils.data import TorchDataset

# Its MLPs always have batch norm, and its linear terms weigh the vectors, not the ids. Its AFM is
# left out: that sums the pairs first and takes a softmax of one value, so it has no attention.
MODELS = {
    "deepfm": lambda fields, sizes, mlp: ranking.DeepFM(fields, fields, mlp),
    "wide_deep": lambda fields, sizes, mlp: ranking.WideDeep(fields, fields, mlp),
    "dcn": lambda fields, sizes, mlp: ranking.DCN(fields, sizes["cross_layers"], mlp),
    "dcn_v2": lambda fields, sizes, mlp: ranking.DCNv2(
        fields, sizes["cross_layers"], mlp, use_low_rank_mixture=False
    ),
    "autoint": lambda fields, sizes, mlp: ranking.AutoInt(
        fields, [], sizes["layers"], sizes["heads"], mlp_params=mlp
    ),
}


def build(name: str, rows: Rows, folder: Path = Path()) -> CTRTrainer:
    fields = [SparseFeature(field, size, DIM) for field, size in rows.vocabulary_sizes.items()]
    model = MODELS[name](fields, SIZES[name], {"dims": SIZES[name]["hidden"]})
    return CTRTrainer(model, fused_adam, optimizer_params={}, n_epoch=1, model_path=str(folder))


def loader(rows: Rows, shuffle: bool = False) -> DataLoader:
    """As its DataGenerator makes them."""
    return DataLoader(TorchDataset(rows.ids, rows.labels), BATCH, shuffle)


def trainer(name: str, rows: Rows) -> Callable[[Rows], object]:
    built = build(name, rows)
    return lambda rows: built.train_one_epoch(loader(rows, shuffle=True))


def job(path: Path, folder: Path) -> dict:
    train, valid, test = encode(path).split()
    built = build("deepfm", train, folder)
    built.fit(loader(train, shuffle=True), loader(valid))
    return test.metrics(built.predict(built.model, loader(test)))


if __name__ == "__main__":
    main(job, trainer, MODELS)
