"""A small synthetic log with a history."""

from pathlib import Path

import numpy as np

from crossfield.pipeline.config.load import load_settings

COLUMNS = {
    "label": "label",
    "user": "categorical",
    "item": "categorical",
    "place": "categorical",
    "shop": "categorical",
    "price": "dense",
    "time": "time",
    "recent": {
        "role": "sequence",
        "of": ["item", "shop"],
        "by": "user",
        "where": "label",
        "max_length": 6,
    },
}


def write_log(path, rows=900):
    """Users click their own kind of item. Late rows bring new users, with empty histories."""
    random = np.random.default_rng(0)
    lines = ["label,user,item,place,shop,price,time"]
    for row in range(rows):
        user, item = random.integers(10 + row // 10), random.integers(15)
        label = int(random.random() < (0.85 if user % 3 == item % 3 else 0.2))
        rest = f"p{row % 4},s{item % 5},{random.normal():.2f},{1_700_000_000 + 600 * row}"
        lines.append(f"{label},u{user},i{item},{rest}")
    path.write_text("\n".join(lines) + "\n")


def log_settings(workdir, *overrides):
    data = Path(workdir) / "log.csv"
    if not data.exists():
        write_log(data)
    config = {
        "workdir": str(workdir),
        "data": {"path": str(data), "columns": COLUMNS},
        "train": {"batch_size": 128, "precision": "fp32", "epochs": 1},
        "tracking": {"enabled": False},
    }
    return load_settings(config, overrides)
