"""Gathering concurrent jobs into batches."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from itertools import islice

from ..modeling.kinds.base import Record
from .jobs import Job

_Waiting = tuple[Job, Future[list[Record]]]


class Batcher:
    """A batch is the oldest job, and those like it that came while the model was busy. No job waits for company.

    `model_thread` has one worker. `on_batch` is told each batch's number of rows, on that thread.
    """

    def __init__(self, model_thread: Executor, on_batch: Callable[[int], None]) -> None:
        self.model_thread, self.on_batch = model_thread, on_batch
        self.waiting: list[_Waiting] = []
        self.lock = threading.Lock()

    async def records(self, job: Job) -> list[Record]:
        future: Future[list[Record]] = Future()
        # Once it counts as running, a caller that is cancelled cannot cancel it under its batch-mates.
        future.set_running_or_notify_cancel()
        with self.lock:
            self.waiting.append((job, future))
        self.model_thread.submit(self._run_next)
        return await asyncio.wrap_future(future)

    def _run_next(self) -> None:
        batch: list[_Waiting] = []
        with self.lock:
            left, size = [], 0.0
            for job, future in self.waiting:
                if batch and (job.key != batch[0][0].key or size + job.size > 1):
                    left.append((job, future))
                else:
                    batch.append((job, future))
                    size += job.size
            self.waiting = left
        if batch:
            self._run(batch)

    def _run(self, batch: list[_Waiting]) -> None:
        rows = [row for job, _ in batch for row in job.rows]
        try:
            records = iter(batch[0][0].answer(rows))
        except BaseException as error:
            if len(batch) == 1:
                # A panic in the tokenizer is no Exception.
                batch[0][1].set_exception(error if isinstance(error, Exception) else RuntimeError("a panic"))
                return
        else:
            self.on_batch(len(rows))
            for job, future in batch:
                future.set_result(list(islice(records, len(job.rows))))
            return
        # Alone, only the job at fault fails.
        for one in batch:
            self._run([one])
