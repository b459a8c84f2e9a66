"""uvicorn, with limits on slow clients, errors in JSON, and a stop that loses no request."""

import asyncio
import contextlib
import multiprocessing
import signal
import socket
from collections.abc import Callable
from time import monotonic
from types import FrameType
from typing import Any

import orjson
import uvicorn
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from crossfield.jobs.server import metrics
from crossfield.jobs.server.service import Service

MAX_HEAD_BYTES = 64 << 10
KEEP_ALIVE = 75  # seconds; longer than a load balancer's usual 60, so that it closes first
LAST_CALL = 1  # seconds after a stop in which an open connection may still begin a request
LONGEST_STOP = 25  # seconds


class _OneWrite:
    """Sends a success's head with its body. uvicorn's two writes are twice the kernel's work."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._write, self._head = transport.write, b""
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if data.startswith(STATUS_LINE[200]):
            self._head = data
        else:
            whole, self._head = self._head + data, b""
            self._write(whole)


class Connection(HttpToolsProtocol):
    """Notes since when its client has kept it waiting. The server looks, so none has a timer."""

    _answering: RequestResponseCycle | None = None
    _reading_since: float | None = None
    _writing_since: float | None = None
    _head_bytes: int | None = None  # while a request's head is arriving

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._one_write: Any = _OneWrite(transport)
        self._reading_since = monotonic()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answering:  # of pipelined requests, uvicorn tells only the last
            self._answering.disconnected = True
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes | memoryview) -> None:
        self._reading_since = self._reading_since or monotonic()
        in_head = self._head_bytes is not None
        super().data_received(data)
        if in_head and self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse(431, "The request's headers are too long.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._reading_since, self._head_bytes = monotonic(), 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()
        if self.scope["method"] == "POST":
            self.cycle.transport = self._one_write

    def on_message_complete(self) -> None:
        self._reading_since = None
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "The request is not valid HTTP.")

    def shutdown(self) -> None:
        if self._head_bytes is None:
            super().shutdown()

    def end_if_slow(self, now: float, seconds: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._writing_since = (self._writing_since or now) if unsent else None
        if self._writing_since and now - self._writing_since > seconds:
            self.transport.abort()
        elif self._reading_since and now - self._reading_since > seconds:
            answering = self.cycle and not self.cycle.response_complete
            if self.pipeline or (answering and not self.cycle.more_body):
                self._reading_since = now  # it is the client that waits
            elif answering or self._head_bytes is not None:
                self._refuse(408, f"The request did not arrive within {seconds:g} s.")
            else:
                self.transport.close()

    def _refuse(self, status: int, message: str) -> None:
        if self.transport.is_closing():
            return
        body = orjson.dumps({"error": message})
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
        self.transport.write(STATUS_LINE[status] + head % len(body) + body)
        self.transport.close()
        metrics.answered(metrics.OTHER_PATH, status, None)


class Server(uvicorn.Server):
    def __init__(
        self, service: Service, client_timeout: float, backlog: int, on_ready: Callable[[], None]
    ) -> None:
        config = uvicorn.Config(
            service,
            interface="asgi3",
            http=Connection,
            loop="uvloop",
            ws="none",
            lifespan="off",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=backlog,
            timeout_keep_alive=KEEP_ALIVE,
        )
        super().__init__(config)
        self._client_timeout, self._on_ready = client_timeout, on_ready
        self._parent = multiprocessing.parent_process()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def on_tick(self, counter: int) -> bool:
        if counter % 5 == 0:
            self._end_slow_connections()
            self.should_exit |= bool(self._parent and not self._parent.is_alive())
        return self.should_exit

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second Ctrl-C does not wait."""
        self.force_exit |= self.should_exit and sig == signal.SIGINT
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn's own would reset the connections whose requests it has not yet read."""
        state, loop, began = self.server_state, asyncio.get_running_loop(), monotonic()
        state.lame_duck = True
        for accepted in self._stop_listening(sockets or []):
            await loop.connect_accepted_socket(lambda: Connection(self.config, state, {}), accepted)
        for connection in self._connections():
            connection.retire(LAST_CALL)
        while state.connections and not self.force_exit and monotonic() < began + LONGEST_STOP:
            await asyncio.sleep(0.05)
            self._end_slow_connections()
            for connection in self._connections() if monotonic() > began + LAST_CALL else ():
                connection.shutdown()
        for connection in self._connections():
            connection.transport.abort()
        await asyncio.sleep(0)

    def _stop_listening(self, sockets: list[socket.socket]) -> list[socket.socket]:
        """Gives the connections that the kernel had already accepted."""
        accepted = []
        for server, listener in zip(self.servers, sockets, strict=True):
            with listener.dup() as last, contextlib.suppress(OSError):
                server.close()
                listener.close()
                last.setblocking(False)
                while True:
                    accepted.append(last.accept()[0])
        return accepted

    def _end_slow_connections(self) -> None:
        now = monotonic()
        for connection in self._connections():
            connection.end_if_slow(now, self._client_timeout)

    def _connections(self) -> list[Any]:
        return list(self.server_state.connections)
