"""FuxiCTR, through its own preparation, loader and `fit`. See harness.py.

Its package has no model zoo, so the models here are put together from its layers. `job` reads
train.csv, valid.csv and test.csv in FOLDER, as it cannot split a file.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from fuxictr.datasets.criteo import CustomizedFeatureProcessor
from fuxictr.features import FeatureMap
from fuxictr.preprocess import build_dataset
from fuxictr.pytorch import layers
from fuxictr.pytorch.dataloaders import RankDataLoader
from fuxictr.pytorch.models import BaseModel
from harness import Rows, fused_adam, main
from sizes import BATCH, CATEGORIES, COUNTS, DIM, MIN_COUNT, SIZES


class Model(BaseModel):
    def __init__(self, name: str, features: FeatureMap) -> None:
        options = {"model_root": features.data_dir, "metrics": ["AUC", "logloss"], "verbose": 0}
        super().__init__(features, **options)
        self.vectors = self.deep = None
        if name == "lr":
            self.shallow = layers.LogisticRegression(features)
        else:
            self.shallow = layers.FactorizationMachine(features)
            self.vectors = layers.FeatureEmbedding(features, DIM)
        if name == "deepfm":
            width = features.num_fields * DIM
            self.deep = layers.MLP_Block(width, SIZES[name]["hidden"], output_dim=1)
        self.compile("adam", "binary_crossentropy", 1e-3)
        self.optimizer = fused_adam(self.parameters())
        self.reset_parameters()

    def forward(self, batch: dict) -> dict:
        ids = self.get_inputs(batch)
        if self.vectors is None:
            return {"y_pred": self.shallow(ids).sigmoid()}
        e = self.vectors(ids)
        deep = 0 if self.deep is None else self.deep(e.flatten(1))
        return {"y_pred": (self.shallow(ids, e) + deep).sigmoid()}


def trainer(name: str, rows: Rows) -> Callable[[Rows], object]:
    """Its loader goes on through one epoch, so that Ray's start and the shuffle are not timed."""
    features = FeatureMap("criteo", "")
    features.labels, features.num_fields = ["label"], len(rows.ids)
    for field, size in rows.vocabulary_sizes.items():
        features.features[field] = {"type": "categorical", "source": "", "vocab_size": size}
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/train.parquet"
        pd.DataFrame(rows.ids | {"label": rows.labels}).to_parquet(file)
        loader, _ = RankDataLoader(features, "train", file, None, None, BATCH, True, "parquet")
        batches = iter(loader)  # reads the whole file
    model = Model(name, features)
    model._max_gradient_norm = 10.0  # as its `fit` sets it

    def train(rows: Rows) -> None:
        for _ in range(len(rows) // BATCH):
            model.train_step(next(batches))

    return train


def job(_: Path, folder: Path) -> dict:
    field = {"active": True, "type": "categorical"}
    columns = [
        field | {"name": COUNTS, "dtype": "float", "fill_na": 0, "preprocess": "convert_to_bucket"},
        field | {"name": CATEGORIES, "dtype": "str", "fill_na": ""},
    ]
    label = {"name": "label", "dtype": "float"}
    processor = CustomizedFeatureProcessor(columns, label, "criteo", str(folder))
    files = [str(folder / f"{split}.csv") for split in ("train", "valid", "test")]
    prepared = build_dataset(processor, *files, sep="\t", min_categr_count=MIN_COUNT)
    features = FeatureMap("criteo", str(folder))
    features.load(processor.json_file, {"embedding_dim": DIM})
    train, valid, test = RankDataLoader(features, "both", *prepared, BATCH, data_format="parquet")
    model = Model("deepfm", features)
    model.fit(train, validation_data=valid)
    return {name.lower(): float(value) for name, value in model.evaluate(test).items()}


if __name__ == "__main__":
    main(job, trainer, ("lr", "fm", "deepfm"))
