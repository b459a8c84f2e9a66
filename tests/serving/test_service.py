"""The application in this process: recommending, ranking, side files and overload."""

import asyncio
import contextlib
import json
import shutil
import time
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import crossfield
from crossfield.jobs.scoring.predict import predict
from crossfield.jobs.server import batching
from crossfield.jobs.server.options import Options
from crossfield.jobs.server.service import Service
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.layout import find_trained
from crossfield.pipeline.serving.recommend import Recommender
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.storage import Location
from tests.user_item.logs import tastes

SIDE = {"items": {"path": "items.csv", "key": "item", "columns": ["item", "genre"]}}
RECENT = {"role": "sequence", "of": ["item", "genre"], "by": "user", "max_length": 5}
BOTH = {"t": "time", "genre": "categorical", "recent": RECENT}
RETRIEVER = {"user": "user", "item": "item", "price": {"role": "dense", "tower": "item"}}
RANKER = {"user": "categorical", "item": "categorical", "price": "dense", "device": "categorical"}


def write_items(file, count=40):
    items = [{"item": f"i{n}", "genre": f"g{n % 2}"} for n in range(count)]
    pl.DataFrame(items).write_csv(file)
    return file


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A two-tower retriever, and a ranker with two labels, of one synthetic log."""
    folder = tmp_path_factory.mktemp("stages")
    write_items(folder / "items.csv")
    pl.DataFrame(
        {"user": user, "item": item, "t": t, "price": int(item[1:]), "device": f"d{t % 2}"}
        | {"liked": int(rating > 2), "loved": int(rating > 4)}
        for user, item, rating, t in tastes()
    ).write_csv(folder / "log.csv")

    def train(name, columns):
        config = {
            "workdir": str(folder),
            "data": {"path": str(folder / "log.csv"), "columns": columns, "side_files": SIDE},
            "model": {"name": name, "dim": 4},
            "train": {
                "epochs": 1,
                "batch_size": 128,
                "precision": "fp32",
                "optimizer": {"lr": 0.02},
            },
            "tracking": {"enabled": False},
        }
        return crossfield.train(config)["run"]

    return SimpleNamespace(
        retriever=train("two_tower", RETRIEVER | BOTH),
        ranker=train("shared_bottom", RANKER | BOTH | {"liked": "label", "loved": "label"}),
    )


def serving(model, *overrides, **options):
    return contextlib.closing(Service(Options(str(model), overrides, **options)))


async def ask(service, path, content=None):
    sent = []

    async def receive():
        return {"type": "http.request", "body": json.dumps(content).encode(), "more_body": False}

    async def send(message):
        sent.append(message)

    await service({"path": path, "method": "GET" if content is None else "POST"}, receive, send)
    return sent[0]["status"], json.loads(sent[1]["body"])


def call(*arguments):
    return asyncio.run(ask(*arguments))


def test_recommendations_are_the_recommenders_and_need_no_file(runs, tmp_path):
    recommender = Recommender(Scorer.open(runs.retriever))
    expected = [
        ({"user": "u3", "top": 5}, next(recommender.recommend(["u3"], 5))),
        ({"user": "new"}, next(recommender.recommend(["new"], 10))),
        ({"history": ["i1", "?", "i3"]}, recommender.from_history(["i1", "i3"], 10)[0]),
    ]
    with serving(copy := shutil.copytree(runs.retriever, tmp_path / "run")) as service:
        shutil.rmtree(copy)
        for content, frame in expected:
            answer = {"items": frame["item"].to_list(), "scores": frame["score"].to_list()}
            assert call(service, "/recommend", content) == (200, answer)
        assert call(service, "/predict", [{"user": "u1", "item": "i1", "price": 1}])[0] == 200
        assert "/recommend" in call(service, "/openapi.json")[1]["paths"]
        for content in (
            {},
            {"user": "u1", "history": ["i1"]},
            {"user": ["u1"]},
            {"user": ""},
            {"user": "u1", "top": 0},
            {"user": "u1", "top": "3"},
            {"user": "u1", "tops": 3},
            {"user": "u1", "shared": {"device": "d1"}},
            {"history": "i1"},
            {"history": [{}]},
        ):
            assert call(service, "/recommend", content)[0] == 422, content


def test_a_ranker_reorders_what_is_retrieved(runs):
    recommender, ranker = Recommender(Scorer.open(runs.retriever)), crossfield.load(runs.ranker)
    history = {"user": None, "recent": ["i1", "i4"], "recent_genre": ["g1", "g0"], "device": None}
    cases = [
        ({"user": "u3", "shared": {"Device": "d1"}}, {"user": "u3", "device": "d1"}),
        ({"history": ["i1", "i4"]}, history),
    ]
    retrieved = (
        next(recommender.recommend(["u3"], 12)),
        recommender.from_history(["i1", "i4"], 12)[0],
    )
    with serving(runs.retriever, ranker=runs.ranker, candidates=12) as service:
        for (content, shared), items in zip(cases, (f["item"] for f in retrieved), strict=True):
            rows = [shared | {"item": item, "price": int(item[1:])} for item in items]
            scores = ranker.predict(rows)["liked"]
            best, (_, answer) = (
                np.argsort(-scores)[:4],
                call(service, "/recommend", content | {"top": 4}),
            )
            assert answer["items"] == items.gather(best).to_list()
            assert answer["scores"] == pytest.approx(scores[best], abs=1e-5)
        assert call(service, "/model")[1]["ranker"]["from_shared"] == ["device"]
        status, answer = call(service, "/recommend", {"user": "u3", "shared": {"devise": "d1"}})
        assert status == 422 and "Did you mean device?" in answer["error"]
    with pytest.raises(UserError, match="--ranker"):
        serving(runs.ranker, ranker=runs.ranker)


def test_predict_and_serve_take_a_fresher_side_file(runs, tmp_path):
    row = {"user": "u1", "item": "i2", "price": 2, "device": "d0"}
    pl.DataFrame([row]).write_csv(tmp_path / "rows.csv")
    setting = f"data.side_files.items.path={tmp_path}/fresh.csv"
    (tmp_path / "fresh.csv").write_text("item,genre\ni2,g1\n")
    stale, fresh = (
        crossfield.load(runs.ranker).predict([row | {"genre": g}]) for g in ("g0", "g1")
    )
    assert abs(stale["liked"] - fresh["liked"]) > 1e-4

    out = Location.of(tmp_path / "scores.csv")
    predict(find_trained(runs.ranker), str(tmp_path / "rows.csv"), out, overrides=[setting])
    assert pl.read_csv(out.uri)["score_liked"].to_list() == pytest.approx(fresh["liked"], abs=1e-5)
    with serving(runs.ranker, setting) as service:

        def gives(expected):
            near = {name: pytest.approx(of.tolist(), abs=1e-5) for name, of in expected.items()}
            return call(service, "/predict", [row]) == (200, {"scores": near})

        (tmp_path / "fresh.csv").write_text("item,genre\ni2,g0\n")
        assert gives(fresh)
        deadline = time.monotonic() + 60
        while not gives(stale):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    with pytest.raises(UserError, match="does not exist"):
        serving(runs.ranker, f"data.side_files.items.path={tmp_path}/none.csv")
    with pytest.raises(UserError, match=r"Did you mean data\.side_files\.items\.path"):
        serving(runs.ranker, "data.side_files.itms.path=x.csv")


def test_an_item_that_only_a_fresher_side_file_has_is_recommended(runs, tmp_path):
    setting = f"data.side_files.items.path={write_items(tmp_path / 'fresh.csv', count=41)}"
    with serving(runs.retriever, setting, ranker=runs.ranker) as service:
        assert "i40" in call(service, "/recommend", {"user": "u3", "top": 50})[1]["items"]


def test_requests_past_the_queues_length_get_503(runs, monkeypatch):
    monkeypatch.setattr(batching, "MOST_WAITING", 3)

    async def five_at_once(service):
        example = (await ask(service, "/model"))[1]["example"]
        return await asyncio.gather(*(ask(service, "/predict", example) for _ in range(5)))

    with serving(runs.ranker) as service:
        assert [status for status, _ in asyncio.run(five_at_once(service))] == [200] * 3 + [503] * 2
