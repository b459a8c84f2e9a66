"""HTTP clients that cost far less than the servers they time."""

import re
import selectors
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle

_LENGTH = re.compile(rb"content-length: (\d+)")


def post(path: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nhost: here\r\ncontent-length: {len(body)}\r\n\r\n"
    return head.encode() + body


def connect(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def is_whole(answer: bytes) -> bool:
    head, ended, body = answer.partition(b"\r\n\r\n")
    return bool(ended) and len(body) >= int(_LENGTH.search(head)[1])


def exchange(connection: socket.socket, request: bytes) -> bytes:
    """The body of the answer, which must be a success."""
    connection.sendall(request)
    answer = b""
    while not is_whole(answer):
        answer += (part := connection.recv(1 << 20))
        assert part, "the server closed the connection"
    assert answer.startswith(b"HTTP/1.1 200"), answer
    return answer.partition(b"\r\n\r\n")[2]


def latencies(port: int, requests: Sequence[bytes]) -> list[float]:
    """Seconds, for one client that waits for each answer."""
    seconds = []
    with connect(port) as connection:
        for request in requests:
            started = time.perf_counter()
            exchange(connection, request)
            seconds.append(time.perf_counter() - started)
    return seconds


def load(
    port: int, requests: Sequence[bytes], clients: int, goes_on: Callable[[], bool]
) -> Counter[str]:
    """Each client sends again as soon as it is answered, until it can no longer connect.

    Counts the answers by status, and as `lost` the requests that were sent and never answered.
    """
    outcomes, selector, upcoming = Counter(), selectors.DefaultSelector(), cycle(requests)

    def send(connection: socket.socket | None) -> None:
        try:
            if connection is None:
                selector.register(connection := connect(port), selectors.EVENT_READ, bytearray())
        except ConnectionError:
            return
        try:
            connection.sendall(next(upcoming))
        except ConnectionError:
            outcomes["lost"] += 1
            close(connection)

    def close(connection: socket.socket) -> None:
        selector.unregister(connection)
        connection.close()

    for _ in range(clients):
        send(None)
    while selector.get_map():
        ready, more = selector.select(60), goes_on()
        assert ready, "the server hangs"
        for (connection, _, _, answer), _ in ready:
            try:
                answer += (part := connection.recv(1 << 16))
            except ConnectionError:
                part = b""
            if part and not is_whole(answer):
                continue
            outcomes[answer[9:12].decode() if part else "lost"] += 1
            if not part or not more or b"connection: close" in answer:
                close(connection)
                connection = None
            answer.clear()
            if more:
                send(connection)
    return outcomes
