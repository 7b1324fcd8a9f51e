"""Holding back Ctrl-C and SIGTERM until a run can stop without loss."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from accelerate.utils import gather_object

# One Ctrl-C can arrive twice: from the terminal, and passed on by whatever started this process.
_ECHO_SECONDS = 1.0
_NOTICE = b"\nSaving before the run stops. Press Ctrl-C again to stop at once.\n"


class Interrupts:
    def __init__(self) -> None:
        self.received: int | None = None
        self.received_at = 0.0
        self.is_holding = False

    def _receive(self, number: int, _: object) -> None:
        if self.received is None:
            self.received, self.received_at = number, monotonic()
            # The signal may have come in the middle of a write to sys.stderr, which cannot be entered twice.
            with suppress(OSError):
                os.write(2, _NOTICE)
        elif number == signal.SIGINT and monotonic() - self.received_at > _ECHO_SECONDS:
            raise KeyboardInterrupt

    def on_any_rank(self) -> int | None:
        """Every rank must ask at the same point."""
        return next(filter(None, gather_object([self.received])), None)

    @contextmanager
    def held(self) -> Iterator[None]:
        """A signal that nothing in the block acted on ends the process after it."""
        if self.is_holding:
            yield
            return
        # Only the main thread can set handlers.
        caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        self.received, self.is_holding = None, True
        handlers = {number: signal.signal(number, self._receive) for number in caught}
        try:
            yield
        finally:
            self.is_holding = False
            for number, handler in handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if received := self.on_any_rank():
            raise exit_for(received)


def exit_for(number: int) -> BaseException:
    """What ends a process with the status that a shell gives for this signal."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
