"""Where and when requests are scored. No request waits for others to arrive."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from crossfield.pipeline.serving.online import OnlineModel, Scores
from crossfield.pipeline.serving.requests import ToScore

MOST_WAITING = 1024  # requests
SMALL_ROWS = 32  # a request of up to these is scored on the loop, with those that came with it
BATCH_REQUESTS, BATCH_ROWS = 32, 128  # after either, the loop turns to its connections again


class Busy(Exception):
    pass


class Batcher:
    """Large requests take turns on one thread, so that they hold up no small one."""

    def __init__(self) -> None:
        self._small: deque[tuple[OnlineModel, ToScore, asyncio.Future[Scores]]] = deque()
        self._thread, self._large = ThreadPoolExecutor(1, "scoring"), 0

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def together(self, model: OnlineModel, request: ToScore) -> asyncio.Future[Scores]:
        self._check_room()
        loop = asyncio.get_running_loop()
        if not self._small:
            loop.call_soon(self._score_small)
        self._small.append((model, request, answer := loop.create_future()))
        return answer

    async def on_thread[T](self, work: Callable[[], T]) -> T:
        self._check_room()
        self._large += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._large -= 1

    def _check_room(self) -> None:
        if len(self._small) + self._large >= MOST_WAITING:
            raise Busy(f"Over {MOST_WAITING:,} requests are waiting. Try again.")

    def _score_small(self) -> None:
        model, requests, answers, rows = self._small[0][0], [], [], 0
        while self._small and self._small[0][0] is model:
            _, request, answer = self._small.popleft()
            requests.append(request)
            answers.append(answer)
            rows += len(request.rows)
            if rows >= BATCH_ROWS or len(requests) >= BATCH_REQUESTS:
                break
        if self._small:
            asyncio.get_running_loop().call_soon(self._score_small)
        for answer, scores in zip(answers, model.score_together(requests), strict=True):
            if answer.cancelled():
                continue
            if isinstance(scores, Exception):
                answer.set_exception(scores)
            else:
                answer.set_result(scores)
