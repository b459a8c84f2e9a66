"""The work that Crossfield and the peers are both given. Keys are Crossfield's settings."""

COUNTS, CATEGORIES = [f"I{i}" for i in range(1, 14)], [f"C{i}" for i in range(1, 27)]
COLUMNS = ["label", *COUNTS, *CATEGORIES]
BATCH, DIM, MIN_COUNT = 4096, 16, 10

_DEEP = {"dim": DIM, "hidden": [400, 400, 400]}
SIZES: dict[str, dict] = {
    "lr": {},
    "fm": {"dim": DIM},
    "deepfm": _DEEP,
    "wide_deep": _DEEP,
    "dcn": _DEEP | {"cross_layers": 3},
    "dcn_v2": _DEEP | {"cross_layers": 3},
    "ipnn": _DEEP,
    "xdeepfm": _DEEP | {"maps": [16, 16]},
    "autoint": {"dim": DIM, "hidden": [400, 400], "layers": 2, "heads": 2, "head_dim": DIM // 2},
    "nfm": {"dim": DIM, "hidden": [128], "batch_norm": False, "pair_dropout": 0},
    "afm": {"dim": DIM, "attention": 16},
    "mmoe": {"dim": DIM, "hidden": [256, 128], "experts": 3, "tower": [64]},
}
SEQUENCE_BATCH, SEQUENCE_HIDDEN, SEQUENCE_IDS = 1024, [200, 80], 20_000
SECOND_LABEL = "I13"  # mmoe predicts this count's class too, and does not read it


def splits(rows: int) -> dict[str, slice]:
    """In file order: 80%, 10% and 10%."""
    valid, test = rows * 8 // 10, rows * 9 // 10
    return {"train": slice(0, valid), "valid": slice(valid, test), "test": slice(test, rows)}
