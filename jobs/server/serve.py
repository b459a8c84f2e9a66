"""Listens, and runs one replica in this process or several in processes of their own."""

import contextlib
import multiprocessing
import os
import resource
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from crossfield.jobs.environment import variables_set
from crossfield.jobs.server.options import Options
from crossfield.pipeline.errors import UserError

BACKLOG = 4096
ONE_CORE = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
RESTART_PAUSE = 1  # seconds


def serve(options: Options, on_ready: Callable[[str], None]) -> None:
    """Returns after Ctrl-C or SIGTERM, once the requests in flight are answered."""
    with (
        _listening(options.host, options.port) as listener,
        variables_set(**dict.fromkeys(ONE_CORE, "1"), POLARS_THP="0"),
        contextlib.suppress(KeyboardInterrupt),
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(ValueError, OSError):  # each connection is an open file
            most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        host = f"[{options.host}]" if ":" in options.host else options.host
        ready = partial(on_ready, f"http://{host}:{listener.getsockname()[1]}")
        if options.replicas == 1:
            _run(options, listener, ready)
        else:
            with (
                tempfile.TemporaryDirectory(prefix="crossfield-metrics-") as folder,
                variables_set(PROMETHEUS_MULTIPROC_DIR=folder),
            ):
                _supervise(options, listener, ready)


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. See --host, --port.") from error


def _run(options: Options, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    from crossfield.jobs.server.connections import Server
    from crossfield.jobs.server.service import Service

    sys.setswitchinterval(0.001)  # so that a large request's thread soon lets the loop run
    with contextlib.closing(Service(options)) as service:
        Server(service, options.client_timeout, BACKLOG, on_ready).run([listener])


def _supervise(options: Options, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """A replica that dies is started again."""
    context = multiprocessing.get_context("spawn")
    replicas: list[BaseProcess] = []

    def start() -> Connection:
        receiver, sender = context.Pipe(duplex=False)
        with sender:
            replica = context.Process(target=_replica, args=(options, listener, sender))
            replica.start()
            replicas.append(replica)
        return receiver

    try:
        for report in [start() for _ in range(options.replicas)]:
            if failure := _failure(report):
                raise UserError(failure)
        on_ready()
        while True:
            wait([replica.sentinel for replica in replicas])
            for dead in [replica for replica in replicas if not replica.is_alive()]:
                time.sleep(RESTART_PAUSE)
                print(f"A replica ended with {dead.exitcode}. Starting another.", file=sys.stderr)
                replicas.remove(dead)
                if failure := _failure(start()):
                    print(failure, file=sys.stderr)
    finally:
        listener.close()
        for replica in replicas:
            replica.terminate()
        for replica in replicas:
            replica.join()


def _failure(report: Connection) -> str | None:
    with report:
        try:
            return report.recv()
        except EOFError:
            return "A replica ended while it was starting."


def _replica(options: Options, listener: socket.socket, report: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # until it serves, its parent stops it
    try:
        _run(options, listener, partial(report.send, None))
    except (UserError, OSError) as error:
        report.send(str(error))
