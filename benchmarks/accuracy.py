"""Trains every click model with its preset's settings, and rewrites the tables of docs/models.md.

    python -m benchmarks.accuracy --frappe FOLDER --criteo FILE

A run is named by a digest of its settings, and a finished one is reused. After a change to the
code, give a new --workdir.
"""

import argparse
import hashlib
import json
import re
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

from benchmarks.models import ONE_LABEL
from crossfield.jobs.environment import prepare_environment
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.model import model_class, model_settings

PAGE = Path(__file__).parents[1] / "docs" / "models.md"
SEEDS = (0, 1, 2)
# Test AUC on Frappe_x1, from the BARS leaderboard (github.com/reczoo/BARS).
BARS_FRAPPE = {
    "lr": 0.9356, "fm": 0.9671, "ffm": 0.9786, "afm": 0.9697, "nfm": 0.9804, "ipnn": 0.9841,
    "wide_deep": 0.9841, "deepfm": 0.9842, "dcn": 0.9839, "dcn_v2": 0.9845, "dlrm": 0.9840,
    "xdeepfm": 0.9845, "autoint": 0.9848, "final_mlp": 0.9861,
}  # fmt: skip
# Test RMSE on Frappe in the NFM and AFM papers, where the FM is libFM.
PAPERS_RMSE = {"fm": 0.3385, "nfm": 0.3095, "afm": 0.3102}
SQUARED = ("train.loss=squared", "model.dim=256")

Result = dict[str, Any]
Rows = list[list[str]]


class Runs:
    def __init__(self, frappe: Path, criteo: Path, workdir: Path) -> None:
        self.workdir = workdir
        self._data = {
            "criteo": [f"data.path={criteo}"],
            "frappe": [
                f"data.{key}={frappe}/*.{split}.libfm*"
                for key, split in [("path", "train"), ("valid", "validation"), ("test", "test")]
            ],
        }

    def result(self, preset: str, model: str, *overrides: str) -> Result:
        from crossfield.jobs.training.job import train

        common = [f"workdir={self.workdir}", "tracking.enabled=false", "train.workers=1"]
        given = [*self._data[preset], *common, f"model.name={model}", *overrides]
        settings = load_settings(preset, given)
        values = settings.model_dump(include={"seed", "data", "train"}, exclude_defaults=True)
        described = json.dumps([values, vars(model_settings(settings.model))], sort_keys=True)
        name = f"{preset}-{model}-{hashlib.sha256(described.encode()).hexdigest()[:10]}"
        folder = self.workdir / "runs" / name
        if (folder / "result.json").exists():
            return json.loads((folder / "result.json").read_text())
        shutil.rmtree(folder, ignore_errors=True)
        print("Training", preset, model, *overrides, file=sys.stderr, flush=True)
        return train(settings.model_copy(update={"name": name}))


def scores_table(runs: Runs, models: list[str]) -> Rows:
    rows = [["Model", "Paper", "Frappe AUC", "BARS", "Criteo AUC", "Criteo log loss"]]
    for model in models:
        frappe, criteo = (runs.result(preset, model)["test"] for preset in ("frappe", "criteo"))
        figures = frappe["auc"], BARS_FRAPPE.get(model), criteo["auc"], criteo["logloss"]
        rows.append([model, model_class(model).paper, *map(_figure, figures)])
    return rows


def best_table(runs: Runs, models: list[str]) -> Rows:
    rows = [["Data", "Best on validation", "Test AUC of each seed", "Mean"]]
    for preset in ("frappe", "criteo"):
        valid = {model: runs.result(preset, model)["valid"]["auc"] for model in models}
        best = max(valid, key=valid.__getitem__)
        aucs = [runs.result(preset, best, f"seed={seed}")["test"]["auc"] for seed in SEEDS]
        rows.append([preset, best, ", ".join(map(_figure, aucs)), _figure(statistics.mean(aucs))])
    return rows


def rmse_table(runs: Runs) -> Rows:
    rows = [["Model", "Test RMSE", "In the papers"]]
    for model, published in PAPERS_RMSE.items():
        rmse = runs.result("frappe", model, *SQUARED)["test"]["rmse"]
        rows.append([model, _figure(rmse), _figure(published)])
    return rows


def markdown(rows: Rows) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frappe", type=Path, required=True, help="folder of the 3 libFM files")
    parser.add_argument("--criteo", type=Path, required=True, help="a sample of the Kaggle log")
    parser.add_argument("--workdir", type=Path, default=Path("workdir/accuracy"))
    arguments = parser.parse_args()
    prepare_environment()
    runs = Runs(arguments.frappe, arguments.criteo, arguments.workdir)
    tables = {
        "scores": scores_table(runs, ONE_LABEL),
        "best": best_table(runs, ONE_LABEL),
        "rmse": rmse_table(runs),
    }
    page = PAGE.read_text()
    for name, rows in tables.items():
        print(markdown(rows), end="\n\n")
        start, end = f"<!-- {name} -->", "<!-- end -->"
        page = re.sub(f"(?s){start}.*?{end}", f"{start}\n\n{markdown(rows)}\n\n{end}", page)
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
