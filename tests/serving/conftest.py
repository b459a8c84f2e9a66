from types import SimpleNamespace

import pytest

import crossfield
from tests.serving.helpers import sigmoid, train_clicks
from tests.support import trainer_scores


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """A DeepFM's run and export, its raw test rows, and the trainer's scores of them."""
    workdir = tmp_path_factory.mktemp("shipped")
    result, rows = train_clicks(workdir, "model.hidden=[16]", "name=small", "train.epochs=3")
    crossfield.export(result["run"], workdir / "export")
    rows.write_csv(workdir / "test.csv")
    return SimpleNamespace(
        workdir=workdir,
        result=result,
        run=result["run"],
        export=workdir / "export",
        rows=rows,
        file=workdir / "test.csv",
        scores=sigmoid(trainer_scores(result["run"])),
    )
