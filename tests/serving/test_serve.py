"""`crossfield serve` as a process, on loopback."""

import contextlib
import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.http_load import connect, load, post
from crossfield.jobs.server.options import Options
from crossfield.jobs.server.serve import serve
from crossfield.pipeline.errors import UserError

COMMAND = [Path(sys.executable).with_name("crossfield"), "serve", "--port", "0"]
TIMEOUT = 2


class Running:
    def __init__(self, process):
        announced = re.search(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())
        assert announced, process.stderr.read()
        self.process, self.port = process, int(announced[1])

    def text(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as link:
            link.request("GET" if body is None else "POST", path, body)
            return (response := link.getresponse()).status, response.read().decode()

    def call(self, path, content=None):
        status, text = self.text(path, None if content is None else json.dumps(content))
        return status, json.loads(text)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.text("/metrics")[1])
        samples = [
            s for family in families for s in family.samples if s.name == f"crossfield_{name}"
        ]
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    def replicas(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if child.net_connections()]

    def stop(self, stop=signal.SIGTERM):
        self.process.send_signal(stop)
        printed, errors = self.process.communicate(timeout=60)
        assert (self.process.returncode, printed) == (0, "")
        return errors


@contextlib.contextmanager
def running(*arguments, cwd=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=cwd, **pipes) as process:
        try:
            yield Running(process)
        finally:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def answer_on(connection):
    (response := http.client.HTTPResponse(connection)).begin()
    return response.status, json.loads(response.read())


@pytest.fixture(scope="module")
def rows(shipped):
    return pl.read_csv(shipped.file).to_dicts()


@pytest.fixture(scope="module")
def server(shipped, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cwd")
    (folder / "models.py").write_text("raise SystemExit('not this one')")
    limits = "--max-request-mb", 0.1, "--client-timeout", TIMEOUT
    with running(shipped.export, *limits, cwd=folder) as server:
        yield server
        assert server.stop(signal.SIGINT) == ""


def test_requests_at_one_time_get_their_own_answers(shipped, server, rows):
    sent = [[row | {"price": "dear"} if i % 5 == 4 else row] for i, row in enumerate(rows[:40])]
    with ThreadPoolExecutor(20) as pool:
        answers = pool.map(lambda one: server.call("/predict", one), sent)
    for i, (status, answer) in enumerate(answers):
        if i % 5 == 4:
            assert status == 422 and "price" in answer["error"]
        else:
            assert answer == {"scores": [pytest.approx(shipped.scores[i], abs=1e-5)]}
    _, answer = server.call("/predict", rows[:500])
    assert answer["scores"] == pytest.approx(shipped.scores[:500], abs=1e-5)


def test_it_listens_on_loopback_alone_and_loads_no_torch(server):
    process = psutil.Process(server.process.pid)
    assert {s.laddr.ip for s in process.net_connections() if s.status == "LISTEN"} == {"127.0.0.1"}
    assert not [mapped for mapped in process.memory_maps() if "libtorch" in mapped.path]
    assert server.call("/health") == (200, {"status": "ok"})


def test_every_error_is_json(server, rows):
    answers = [
        server.call("/predict", rows * 20),
        server.call("/predict"),
        server.call("/other"),
        server.call("/recommend", {"user": "u1"}),
        server.call("/predict", {"rows": rows[:1], "shared": []}),
    ]
    endless = b"GET /health HTTP/1.1\r\nx: " + b"x" * 40_000, b"x" * 40_000, b"x" * 40_000
    for parts in ([post("/predict", b"{'rows'")], [b"nonsense\r\n\r\n"], endless):
        with connect(server.port) as connection:
            for part in parts:
                connection.sendall(part)
                server.call("/health")  # so that it has been read
            answers.append(answer_on(connection))
    assert [status for status, _ in answers] == [413, 405, 404, 422, 422, 400, 400, 431]
    assert all(answer.keys() == {"error"} for _, answer in answers)


def test_it_describes_itself(server, rows):
    _, model = server.call("/model")
    assert (model["name"], model["model"], model["recommends"]) == ("small", "deepfm", False)
    assert {field["name"] for field in model["fields"]} == rows[0].keys() - {"label"}
    assert server.call("/predict", model["example"])[0] == 200
    _, document = server.call("/openapi.json")
    assert document["info"]["version"] == model["version"]
    assert all(server.text(path)[0] in (200, 405) for path in document["paths"])


def test_metrics_count_requests_errors_and_unseen_values(server, rows):
    def counts():
        return [
            server.metric("request_seconds_count", path="/predict"),
            server.metric("requests_total", status="422"),
            server.metric("errors_total"),
            server.metric("values_total", field="user"),
            server.metric("unseen_total", field="user"),
        ]

    before = counts()
    server.call("/predict", {"rows": [{"user": "new"}, {}, {}], "shared": rows[0]})
    server.call("/predict", {})
    after = counts()
    assert [now - then for now, then in zip(after, before, strict=True)] == [2, 1, 1, 3, 1]
    assert server.metric("unseen_rate", field="user") == pytest.approx(after[4] / after[3])


def test_stalled_clients_block_nobody_and_time_out(server, rows):
    request = post("/predict", json.dumps(rows[:1]).encode())
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(connect(server.port)) for _ in range(500)]
        silent, idle = (stack.enter_context(connect(server.port)) for _ in range(2))
        idle.sendall(request)
        assert answer_on(idle)[0] == 200
        for number, connection in enumerate(stalled):
            connection.sendall(request[: 20 if number % 2 else -20])
        assert server.call("/predict", rows[:1])[0] == server.call("/health")[0] == 200
        with pytest.raises(BlockingIOError):
            stalled[0].recv(1, socket.MSG_DONTWAIT)
        assert {answer_on(connection)[0] for connection in stalled} == {408}
        assert silent.recv(1) == b""
        idle.sendall(request)
        assert answer_on(idle)[0] == 200


def test_a_client_that_reads_no_answers_is_dropped(server):
    def is_connected():
        sockets = psutil.Process(server.process.pid).net_connections()
        return deaf.getsockname() in [each.raddr for each in sockets]

    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", server.port))
        deaf.sendall(b"GET /openapi.json HTTP/1.1\r\nhost: here\r\n\r\n" * 2000)
        until(is_connected)
        assert server.call("/health")[0] == 200
        until(lambda: not is_connected())


def test_a_swap_and_then_sigterm_lose_no_request(shipped, rows, tmp_path):
    link, new = tmp_path / "current", shutil.copytree(shipped.export, tmp_path / "new")
    link.symlink_to(shutil.copytree(shipped.export, tmp_path / "old"))
    (new / "export.json").write_text((new / "export.json").read_text() + "\n")  # another version
    table = next((new / "tables").iterdir())
    sound = table.read_bytes()
    table.write_bytes(sound[:-4] + b"oops")
    requests = [post("/predict", json.dumps(rows[i : i + 1 + i]).encode()) for i in (0, 0, 0, 50)]

    with running(link) as server, ThreadPoolExecutor() as pool:
        outcomes = pool.submit(
            load, server.port, requests, 8, lambda: server.process.poll() is None
        )
        try:
            version = server.call("/model")[1]["version"]
            (tmp_path / "draft").symlink_to(new)
            (tmp_path / "draft").replace(link)
            shutil.rmtree(tmp_path / "old")
            until(lambda: server.metric("model_loads_total", outcome="refused"))
            assert server.call("/model")[1]["version"] == version
            table.write_bytes(sound)
            until(lambda: server.call("/model")[1]["version"] != version)

            with connect(server.port) as halfway:
                halfway.sendall(requests[0][:30])
                server.process.terminate()
                outcomes.result()
                halfway.sendall(requests[0][30:])
                assert answer_on(halfway)[0] == 200
            assert server.process.wait(60) == 0
        finally:
            server.process.kill()
        errors = server.process.stderr.read().splitlines()
    assert outcomes.result().keys() == {"200"}
    assert "is missing or damaged" in errors[0] and errors[-1].startswith("Now serving small")


def test_replicas_share_the_port_and_the_metrics_and_are_restarted(shipped, rows):
    with running(shipped.export, "--replicas", 2) as server:
        first, second = server.replicas()
        assert any("/tables/" in mapped.path for mapped in first.memory_maps())
        for resting in (first, second):
            resting.suspend()
            assert server.call("/predict", rows[:1])[0] == 200
            resting.resume()
        until(lambda: server.metric("requests_total", path="/predict") == 2)
        first.kill()
        assert server.call("/health")[0] == 200
        until(lambda: len({*server.replicas()} - {first}) == 2)
        replicas = server.replicas()
        assert server.stop() == "A replica ended with -9. Starting another.\n"
        assert not any(replica.is_running() for replica in replicas)


def test_a_replicas_refusal_is_one_message(tmp_path):
    done = subprocess.run([*COMMAND, tmp_path, "--replicas=2"], capture_output=True, text=True)
    assert done.returncode == 2 and re.fullmatch(r"Error: There is no run .*\n", done.stderr)


def test_a_port_in_use_is_refused(shipped):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="--port"):
        serve(Options(str(shipped.export), port=taken.getsockname()[1]), print)
