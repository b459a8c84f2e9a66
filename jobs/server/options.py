"""What `crossfield serve` was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    model: str
    overrides: Sequence[str] = ()
    ranker: str | None = None
    candidates: int = 200
    workdir: str = "workdir"
    host: str = "127.0.0.1"
    port: int = 8000
    replicas: int = 1
    max_request_bytes: int = 8_000_000
    client_timeout: float = 10  # seconds
