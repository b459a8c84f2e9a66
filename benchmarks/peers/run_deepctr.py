"""DeepCTR-Torch, through its own `fit` and `predict`. See harness.py."""

from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from harness import Rows, encode, fused_adam, main
from sizes import BATCH, DIM, SECOND_LABEL, SIZES

with patch("threading.Thread.start"):  # on import, it starts a thread that asks PyPI for news
    from deepctr_torch import models
    from deepctr_torch.inputs import SparseFeat


def cross_network(fields: list, sizes: dict, form: str) -> models.DCN:
    return models.DCN([], fields, sizes["cross_layers"], form, sizes["hidden"])


# Set to the maths of Crossfield's model of each name, but its IPNN omits <e_i, e_i>. Its OPNN is
# left out: that has a kernel for each pair of fields, far more work than one product of their sum.
MODELS = {
    "lr": lambda fields, sizes: models.WDL(fields, [], ()),
    "fm": lambda fields, sizes: models.DeepFM(fields, fields, dnn_hidden_units=()),
    "deepfm": lambda fields, sizes: models.DeepFM(fields, fields, True, sizes["hidden"]),
    "wide_deep": lambda fields, sizes: models.WDL(fields, fields, sizes["hidden"]),
    "dcn": lambda fields, sizes: cross_network(fields, sizes, "vector"),
    "dcn_v2": lambda fields, sizes: cross_network(fields, sizes, "matrix"),
    "ipnn": lambda fields, sizes: models.PNN(fields, sizes["hidden"]),
    "xdeepfm": lambda fields, sizes: models.xDeepFM(
        fields, fields, sizes["hidden"], sizes["maps"], False, "linear"
    ),
    "autoint": lambda fields, sizes: models.AutoInt(
        [], fields, sizes["layers"], sizes["heads"], True, sizes["hidden"]
    ),
    "nfm": lambda fields, sizes: models.NFM(fields, fields, sizes["hidden"]),
    "afm": lambda fields, sizes: models.AFM(fields, fields, True, sizes["attention"]),
    "mmoe": lambda fields, sizes: models.MMOE(
        [field for field in fields if field.name != SECOND_LABEL],
        sizes["experts"],
        sizes["hidden"],
        (),
        sizes["tower"],
    ),
}


def build(name: str, rows: Rows) -> torch.nn.Module:
    fields = [SparseFeat(field, size, DIM) for field, size in rows.vocabulary_sizes.items()]
    model = MODELS[name](fields, SIZES[name])
    model.regularization_weight.clear()  # as with every l2_reg_* at 0
    loss = "binary_crossentropy"
    model.compile(fused_adam(model.parameters()), [loss, loss] if name == "mmoe" else loss)
    return model


def trainer(name: str, rows: Rows) -> Callable[[Rows], object]:
    model = build(name, rows)

    def labels(rows: Rows) -> np.ndarray:
        second = [rows.ids[SECOND_LABEL] % 2] * (name == "mmoe")
        return np.column_stack([rows.labels, *second]).astype(np.float32)

    return lambda rows: model.fit(rows.ids, labels(rows), BATCH, verbose=0)


def job(path: Path, folder: Path) -> dict:
    train, valid, test = encode(path).split()
    model = build("deepfm", train)
    model.fit(train.ids, train.labels, BATCH, verbose=0)
    valid.metrics(model.predict(valid.ids, BATCH))
    torch.save(model.state_dict(), folder / "model.pt")
    return test.metrics(model.predict(test.ids, BATCH))


if __name__ == "__main__":
    main(job, trainer, MODELS)
