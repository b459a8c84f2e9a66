"""The ASGI application: paths, statuses and answers."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

import orjson

from crossfield.jobs.server import metrics
from crossfield.jobs.server.batching import SMALL_ROWS, Batcher, Busy
from crossfield.jobs.server.openapi import openapi
from crossfield.jobs.server.options import Options
from crossfield.jobs.server.served import CANNOT_RECOMMEND
from crossfield.jobs.server.watcher import Watcher
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.requests import NotJson, read_to_recommend, read_to_score

SMALL_BYTES = 64 << 10  # a larger body stays unparsed until its turn
HELD_REQUESTS = 64  # of the largest size: all the bodies that a replica holds at one time
JSON = b"application/json"

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]


class Refusal(Exception):
    def __init__(self, status: int, message: str, *headers: tuple[bytes, bytes]) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


class _Gone(Exception):
    """The client left, or was too slow."""


class Service:
    def __init__(self, options: Options) -> None:
        self._watcher, self._batcher = Watcher(options), Batcher()
        self._most_bytes, self._held_bytes = options.max_request_bytes, 0
        self._routes = {
            "/predict": ("POST", self._predict),
            "/recommend": ("POST", self._recommend),
            "/health": ("GET", self._health),
            "/model": ("GET", self._model),
            "/metrics": ("GET", self._metrics),
            "/openapi.json": ("GET", self._openapi),
        }

    def close(self) -> None:
        self._batcher.close()
        self._watcher.close()

    async def __call__(
        self, scope: Message, receive: Receive, send: Callable[[Message], Awaitable[None]]
    ) -> None:
        path, status, body, began = scope["path"].rstrip("/"), 200, b"", None
        try:
            body = await self._body(receive)
            self._held_bytes += len(body)
            began = perf_counter()
            answer = await self._route(path, scope["method"])(body)
            headers = [(b"content-type", metrics.CONTENT_TYPE if path == "/metrics" else JSON)]
        except _Gone:
            return
        except Exception as error:
            refusal = _refusal(error)
            status, headers = refusal.status, [(b"content-type", JSON), *refusal.headers]
            answer = orjson.dumps({"error": str(refusal).encode(errors="replace").decode()})
        finally:
            self._held_bytes -= len(body)
        headers.append((b"content-length", b"%d" % len(answer)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": answer})
        label = path if path in self._routes else metrics.OTHER_PATH
        metrics.answered(label, status, began and perf_counter() - began)

    async def _body(self, receive: Receive) -> bytes:
        """A refused one is still read to its end, or its client might never see the answer."""
        parts: list[bytes] = []
        size, held, more = 0, 0, True
        refusal: Exception | None = None
        try:
            while more:
                if (message := await receive())["type"] != "http.request":
                    raise _Gone
                part, more = message["body"], message["more_body"]
                if (size := size + len(part)) > self._most_bytes:
                    limit = f"{self._most_bytes:,} bytes"
                    refusal = Refusal(
                        413, f"The request is over {limit}. Send fewer rows at a time."
                    )
                elif size > SMALL_BYTES and self._held_bytes > HELD_REQUESTS * self._most_bytes:
                    refusal = Busy("Too many large requests are waiting. Try again.")
                elif not refusal:
                    parts.append(part)
                    self._held_bytes, held = self._held_bytes + len(part), size
        finally:
            self._held_bytes -= held
        if refusal:
            raise refusal
        return b"".join(parts)

    def _route(self, path: str, method: str) -> Callable[[bytes], Awaitable[bytes]]:
        if path not in self._routes:
            paths = ", ".join(f"{verb} {known}" for known, (verb, _) in self._routes.items())
            raise Refusal(404, f"The paths are {paths}.")
        allowed, handler = self._routes[path]
        if method != allowed and (method, allowed) != ("HEAD", "GET"):
            raise Refusal(405, f"Use {allowed} for {path}.", (b"allow", allowed.encode()))
        return handler

    async def _predict(self, body: bytes) -> bytes:
        model = self._watcher.served.model
        request = read_to_score(body) if len(body) <= SMALL_BYTES else None
        if request and len(request.rows) <= SMALL_ROWS:
            scores = await self._batcher.together(model, request)
        else:
            large, scores = await self._batcher.on_thread(
                lambda: (parsed := request or read_to_score(body), model.score(parsed))
            )
            asyncio.get_running_loop().call_soon(large.rows.clear)  # slow, so after the answer
        named = dict(zip(model.targets, scores, strict=True)) if len(scores) > 1 else scores[0]
        return orjson.dumps({"scores": named}, option=orjson.OPT_SERIALIZE_NUMPY)

    async def _recommend(self, body: bytes) -> bytes:
        if (stages := self._watcher.served.two_stage) is None:
            raise UserError(CANNOT_RECOMMEND)
        answer = await self._batcher.on_thread(lambda: stages.recommend(read_to_recommend(body)))
        return orjson.dumps(answer)

    async def _health(self, body: bytes) -> bytes:
        return b'{"status":"ok"}'

    async def _model(self, body: bytes) -> bytes:
        return orjson.dumps(self._watcher.served.description)

    async def _metrics(self, body: bytes) -> bytes:
        self._watcher.publish_counts(self._watcher.served)
        return metrics.exposition()

    async def _openapi(self, body: bytes) -> bytes:
        return orjson.dumps(openapi(self._watcher.served.description))


def _refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Busy):
        return Refusal(503, str(error), (b"retry-after", b"1"))
    if isinstance(error, UserError):
        return Refusal(400 if isinstance(error, NotJson) else 422, str(error))
    traceback.print_exception(error)
    return Refusal(500, f"Scoring failed with {type(error).__name__}. The server's log has more.")
