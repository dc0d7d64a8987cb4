"""A time limit on users' Python code, which still runs in this process and so keeps its side effects."""

from __future__ import annotations

import contextvars
import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

SOLVING_SECONDS = 20  # tilekit's own searches are counted apart, up to this much in one call
_TICK_SECONDS = 0.02
_STOP_ATTEMPTS = 25  # a bare `except:` may swallow the first ones

Result = TypeVar("Result")


class Overdue(Exception):
    """The code did not return. The text goes after its name."""

    def __init__(self, seconds: float, place: str = "") -> None:
        super().__init__(f"timed out: it did not return within {seconds:g} s, so it may be in an endless loop{place}")


class _Stop(BaseException):
    """Raised inside the overdue code, past its `except Exception`."""


def within(seconds: float, function: Callable[[], Result]) -> Result:
    """What `function` returns or raises, or `Overdue`. It runs in a thread, which can be left behind if it blocks."""
    outcome: Future[Result] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            outcome.set_result(context.run(function))
        except BaseException as error:
            if not outcome.done():
                outcome.set_exception(error)

    thread = threading.Thread(target=run, name="tilekit call", daemon=True)
    thread.start()
    try:
        _wait(thread, seconds)
    finally:  # also when the user interrupts the wait
        _stop(thread)
    return outcome.result()


def _wait(thread: threading.Thread, seconds: float) -> None:
    started, excused = time.monotonic(), 0.0
    while True:
        tick = time.monotonic()
        thread.join(_TICK_SECONDS)
        innermost = sys._current_frames().get(thread.ident or 0) if thread.is_alive() else None
        if innermost is None:
            return
        stack = [(frame.f_globals.get("__name__", ""), frame, line) for frame, line in traceback.walk_stack(innermost)]
        if any(module.startswith("tilekit.solvers") for module, _, _ in stack):
            excused = min(excused + time.monotonic() - tick, SOLVING_SECONDS)
        if time.monotonic() - started > seconds + excused:
            users = (each for each in stack if each[0].partition(".")[0] not in ("tilekit", *sys.stdlib_module_names))
            place = next((f" (in {frame.f_code.co_name}, line {line})" for _, frame, line in users), "")
            raise Overdue(seconds, place)


def _stop(thread: threading.Thread) -> None:
    for _ in range(_STOP_ATTEMPTS):
        if not thread.is_alive():
            return
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Stop))
        thread.join(_TICK_SECONDS)
