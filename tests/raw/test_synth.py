import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.data import synth
from crossfield.pipeline.storage import Location
from tests.raw.support import read


def synthetic(path, rows, **options):
    synth.write_criteo(Location.of(path), rows, **options)
    return read(path, load_settings("criteo").data)


def test_rows_depend_on_the_seed_and_not_on_compression(tmp_path):
    plain = synthetic(tmp_path / "a.tsv", 100)
    assert plain.shape == (100, 40)
    assert plain.equals(synthetic(tmp_path / "a.gz", 100))
    assert plain.equals(synthetic(tmp_path / "a.zst", 100))
    assert not plain.equals(synthetic(tmp_path / "b.tsv", 100, seed=1))


def test_what_is_learnt_from_one_seed_predicts_another(tmp_path):
    train, test = (synthetic(tmp_path / str(seed), 5000, seed=seed) for seed in (0, 1))
    scores = np.zeros(len(test))
    for name in ("C6", "C9", "C14", "C17"):
        rates = train.group_by(name).agg(rate=pl.col("label").mean())
        scores += test[name].replace_strict(rates[name], rates["rate"], default=0).to_numpy()
    assert 0.15 < test["label"].mean() < 0.4
    assert roc_auc_score(test["label"], scores) > 0.65


def test_kaggle_cardinalities_and_a_unique_column(tmp_path, monkeypatch):
    monkeypatch.setattr(synth, "_CHUNK_ROWS", 7000)
    frame = synthetic(tmp_path / "log", 20_000, kaggle=True, unique_column=True)
    assert frame["C3"].n_unique() == 20_000
    assert frame["C12"].n_unique() > synth.SMALL_CARDINALITY
    assert (frame["C9"].n_unique(), frame["C6"].n_unique()) == (3, 24)


def test_an_interrupted_file_does_not_appear(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(synth, "_chunk", interrupt)
    with pytest.raises(KeyboardInterrupt):
        synth.write_criteo(Location.of(tmp_path / "log"), 10)
    assert not [*tmp_path.iterdir()]
