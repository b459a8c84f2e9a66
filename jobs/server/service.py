"""The HTTP service that each Ray Serve replica runs."""

import asyncio

import polars as pl
from ray import serve
from ray.serve._private import replica
from starlette.requests import Request
from starlette.responses import JSONResponse

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.layout import Export
from crossfield.pipeline.serving.requests import Answer, NotJson, read_request, score_requests
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.serving.tables import blank_row

REQUESTS_A_BATCH = 32
METHODS = {"/predict": "POST", "/health": "GET"}


class Service:
    def __init__(self, source: Run | Export, max_request_bytes: int) -> None:
        _keep_internal_port_local()
        self._scorer = Scorer(source)
        self._scorer.score(blank_row(self._scorer.encoder.schema))
        self._max_request_bytes = max_request_bytes

    async def __call__(self, request: Request) -> JSONResponse:
        path = request.url.path.rstrip("/")
        if path not in METHODS:
            return _refusal(404, "The paths are POST /predict and GET /health.")
        if request.method != METHODS[path]:
            return _refusal(405, f"Use {METHODS[path]} for {path}.")
        if path == "/health":
            return JSONResponse({"status": "ok"})
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._max_request_bytes:
                limit = f"{self._max_request_bytes:,} bytes"
                return _refusal(413, f"The request is over {limit}. Send fewer rows at a time.")
        try:
            frame = await asyncio.to_thread(read_request, body, self._scorer.encoder.schema)
        except UserError as error:
            return _refusal(400 if isinstance(error, NotJson) else 422, str(error))
        scores = await self._score(frame)
        if isinstance(scores, Exception):
            return _refusal(422 if isinstance(scores, UserError) else 500, str(scores))
        return JSONResponse({"scores": scores})

    # No waiting: a lone request goes at once, and those that arrive meanwhile form the next batch.
    @serve.batch(max_batch_size=REQUESTS_A_BATCH, batch_wait_timeout_s=0)
    async def _score(self, frames: list[pl.DataFrame]) -> list[Answer]:
        return await asyncio.to_thread(score_requests, self._scorer, frames)


def _keep_internal_port_local() -> None:
    """Serve opens a replica's internal gRPC port on every interface, with no setting for it."""
    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


def _refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)
