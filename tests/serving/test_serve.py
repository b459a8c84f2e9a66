import http.client
import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest

from crossfield.jobs.server.serve import serve
from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.layout import find_trained
from crossfield.pipeline.serving.requests import read_request, score_requests
from crossfield.pipeline.serving.scorer import Scorer


@pytest.fixture(scope="module")
def scorer(shipped):
    return Scorer.open(str(shipped.export))


@pytest.fixture(scope="module")
def rows(shipped):
    return pl.read_csv(shipped.file).to_dicts()


def read(scorer, content):
    return read_request(json.dumps(content).encode(), scorer.encoder.schema)


def test_json_types_and_text_give_the_same_scores(shipped, scorer, rows):
    lists = [row | {"tags": row["tags"] and row["tags"].split("|")} for row in rows]
    mixed = [row | {"price": str(row["price"])} if i % 2 else row for i, row in enumerate(rows)]
    for content in ({"rows": rows}, shipped.rows.to_dicts(), lists, mixed):
        np.testing.assert_allclose(scorer.score(read(scorer, content)), shipped.scores, 0, 1e-5)


def test_numbered_fields_stand_in_the_order_of_their_numbers():
    schema = Schema(columns={f"x{i}": "dense" for i in range(12)})
    body = json.dumps([{i: i for i in reversed(range(12))}]).encode()
    assert read_request(body, schema).rows() == [tuple(range(12))]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"price": "dear"}, "Row 2: price is 'dear'"),
        ({"price": 10**400}, "Row 2: price"),
        ({"price": float("inf")}, "Row 2: price"),
        ({"price": [1]}, "price"),
        ({"user": {"id": 3}}, "user must be"),
        ({"user": "\ud800"}, "user is not valid Unicode"),
        ({"topics": "o1:heavy"}, "Row 2: topics"),
        ({"user": ...}, "Row 2 lacks user"),
    ],
)
def test_a_bad_value_is_named(scorer, rows, change, message):
    bad = {name: value for name, value in (rows[1] | change).items() if value is not ...}
    with pytest.raises(UserError, match=message):
        read(scorer, [rows[0], bad])


@pytest.mark.parametrize("content", [{}, {"rows": []}, {"rows": [[1]]}, {"rows": "all"}, 7])
def test_a_body_without_rows_is_refused(scorer, content):
    with pytest.raises(UserError, match="rows must be"):
        read(scorer, content)


def test_a_failing_request_spares_the_others_in_its_batch(shipped, scorer, rows):
    good = [read(scorer, rows[:2]), read(scorer, rows[2:5])]
    overflowing = read(scorer, [rows[0] | {"topics": "o1:3e38|o2:3e38"}])
    for bad in (overflowing, good[0].drop("user")):
        first, failure, last = score_requests(scorer, [good[0], bad, good[1]])
        assert isinstance(failure, Exception)
        np.testing.assert_allclose(first + last, shipped.scores[:5], 0, 1e-5)


def test_a_port_in_use_is_refused(shipped):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="--port"):
        serve(find_trained(str(shipped.export)), *taken.getsockname(), 1, 1000, print)


def call(port, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET" if body is None else "POST", path, body)
    with connection.getresponse() as response:
        return response.status, json.loads(response.read())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_the_server_from_start_to_stop(shipped, rows, tmp_path, stop):
    (tmp_path / "models.py").write_text("raise SystemExit('not this one')")
    command = [Path(sys.executable).with_name("crossfield"), "serve", shipped.export]
    command += ["--port", "0", "--max-request-mb", "0.1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as server:
        try:
            announced = re.search(r"http://127\.0\.0\.1:(\d+)/", server.stdout.readline())
            assert announced, server.stderr.read()
            port, children = int(announced[1]), psutil.Process(server.pid).children(recursive=True)
            assert call(port, "/health") == (200, {"status": "ok"})

            sent = [[r | {"price": "dear"} if i % 5 == 4 else r] for i, r in enumerate(rows[:40])]
            with ThreadPoolExecutor(20) as pool:
                answers = pool.map(lambda one: call(port, "/predict", json.dumps(one)), sent)
            for i, (status, answer) in enumerate(answers):
                if i % 5 == 4:
                    assert status == 422 and "price" in answer["error"]
                else:
                    assert answer == {"scores": [pytest.approx(shipped.scores[i], abs=1e-5)]}

            assert call(port, "/predict", json.dumps(rows))[0] == 413
            assert call(port, "/predict", "{'rows'")[0] == 400
            assert (call(port, "/predict")[0], call(port, "/other")[0]) == (405, 404)
            sockets = [
                s for child in children if child.is_running() for s in child.net_connections()
            ]
            hosts = {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"}
            assert hosts == {"127.0.0.1"}
        finally:
            server.send_signal(stop)
            try:
                printed, errors = server.communicate(timeout=120)
            finally:
                server.terminate()
    assert (server.returncode, printed, errors) == (0, "", "Starting the server...\n")
    alive = psutil.wait_procs(children, timeout=10)[1]
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
