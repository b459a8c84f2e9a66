"""On a real private Ray, with input and workdir on a local S3 server."""

import time
from pathlib import Path

import pytest

from crossfield.jobs.parallel import map_on_threads
from crossfield.jobs.prepare import prepare
from crossfield.jobs.ray.session import ray_session
from crossfield.pipeline.config.settings import RaySettings
from crossfield.pipeline.data.prepare import digest
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.parallel import stop_if_abandoned
from tests.prepare.support import contents, numbered_rows, settings_for, small_chores, write_csv

COLUMNS = {"y": "label", "a": "categorical", "n": {"role": "dense", "bucket": True}}
ON_RAY = {"ray": RaySettings(address="local")}


def test_ray_on_s3_gives_what_one_process_gives_on_disk(tmp_path, bucket, monkeypatch):
    rows = numbered_rows(200)
    for name, part in {"day_9.csv": rows[:120], "day_10.csv": rows[120:]}.items():
        local = Path(write_csv(tmp_path / "log" / name, part))
        (bucket / "log" / name).write_bytes(local.read_bytes())
    expected = prepare(settings_for(tmp_path, COLUMNS, path=str(tmp_path / "log"))).dataset
    monkeypatch.setattr(digest, "HASHED_BYTES", 0)
    settings = settings_for(bucket / "work", COLUMNS, path=f"{bucket}/log").model_copy(
        update=ON_RAY
    )

    with ray_session(settings.ray, cpus=2), small_chores(700, 2000):
        dataset = prepare(settings).dataset
        assert contents(dataset) == contents(expected)
        assert dataset.encoding == expected.encoding
        assert not (dataset.folder / "scratch").exists()
        assert prepare(settings).reused

        day = bucket / "log" / "day_10.csv"
        day.write_bytes(day.read_bytes().replace(b"1,v4,200", b"1,v4,2x0"))
        with pytest.raises(UserError, match=rf"^{bucket}/log/day_10.csv, line 81: "):
            prepare(settings)


def test_a_map_keeps_order_and_draws_few_items_ahead():
    drawn = []
    results = map_on_threads(lambda n: -n, (drawn.append(n) or n for n in range(1000)))
    assert [next(results), next(results)] == [0, -1]
    assert len(drawn) < 40
    assert list(results) == [-n for n in range(2, 1000)]


def test_a_failure_stops_the_long_chores_of_other_threads():
    finished = []

    def chore(number):
        if number == 0:
            time.sleep(0.1)
            raise UserError("bad row")
        for _ in range(1000):
            stop_if_abandoned()
            time.sleep(0.01)
        finished.append(number)

    with pytest.raises(UserError, match="bad row"):
        list(map_on_threads(chore, range(2)))
    assert not finished
