"""The defaults that `crossfield ui` puts in the browser's storage."""

import json
import shutil
import subprocess

import pytest

from crossfield.pipeline.tracking.ui import CURVES, OPENING_SCRIPT

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
VIEW = 'MLflowLocalStorage-1.1-ExperimentPage-["1"]-ReactComponentState'


def visit(storage, columns=(), metrics=()):
    """The storage after one visit, and the run list's state in it."""
    view = {"experiment": "1", "columns": columns, "metrics": metrics, "curves": CURVES}
    program = f"""{{
      class Storage {{}}
      const location = {{}}, localStorage = {json.dumps(storage)};
      ({OPENING_SCRIPT})({json.dumps(view)});
      console.log(JSON.stringify(localStorage));
    }}"""
    after = json.loads(subprocess.check_output(["node", "-e", program]))
    return after, json.loads(after[VIEW])


def test_curves_come_before_bars_in_a_warm_start_too():
    order = ["valid", "valid/targets/a", "train", "valid_best", "test", "test_start", "valid_start"]
    _, view = visit({}, metrics=sorted(f"{section}/loss" for section in order))
    assert [section["name"] for section in view["compareRunSections"]] == order


def test_a_new_score_gets_a_column_and_one_that_the_user_hid_stays_hidden():
    storage, view = visit({}, ["auc", "logloss"])
    storage[VIEW] = json.dumps(view | {"selectedColumns": ["auc", "own"]})
    _, view = visit(storage, ["auc", "logloss", "rmse"])
    assert view["selectedColumns"] == ["auc", "own", "rmse"]
