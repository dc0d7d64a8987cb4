"""The notebook's end of the line to a worker process."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tilekit.ascendc.deadline import SOLVING_SECONDS, Overdue
from tilekit.ascendc.native.build import ENTRY_POINT
from tilekit.errors import TilekitError

START_SECONDS = 30
PRINTED_BYTES = 2**16  # of one call's output, the end is kept
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_SIGNALS = {
    "SIGFPE": "an integer division by zero",
    "SIGSEGV": "an invalid memory access",
    "SIGBUS": "an invalid memory access",
    "SIGABRT": "an abort",
    "SIGILL": "a trap, such as the end of a function that lacks a return",
}


class Fault(Exception):
    """The library's code did not return. The text goes after the name of the function."""


class Worker:
    """One library in its own process. `catalogue` says what it registered."""

    def __init__(self, library: Path, environment: dict[str, str]) -> None:
        self._line, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, library, ENTRY_POINT, str(theirs.fileno())],
                bufsize=0,
                env=os.environ | environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        self._orders, self._output = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self._output, False)
        self._line.settimeout(START_SECONDS)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._line, selectors.EVENT_READ)
        self._selector.register(self._output, selectors.EVENT_READ)
        self._owner = os.getpid()
        self._close = weakref.finalize(self, _close, self._owner, self._process, self._line, self._selector)
        self._received, self._printed = bytearray(), bytearray()
        self._idle = True
        try:
            self.catalogue: list[Any] = self._await_ready()
        except Fault as fault:
            self._close()
            if ENTRY_POINT in (printed := self.take_printed()[-1000:]):
                raise TilekitError(
                    "It includes none of the host API's headers, such as register/op_def_registry.h, so it registers "
                    "no tiling function. Give the operator's op_host folder."
                ) from None
            raise TilekitError(f"On loading, the library {fault}. {printed}".strip()) from None

    @property
    def usable(self) -> bool:
        """False once the process has gone, and in a fork of the process that started it."""
        return self._owner == os.getpid() and self._process.poll() is None

    def call(self, request: bytes, answer: Callable[..., bytes], timeout: float) -> list[Any]:
        """The reply to `request`. The library's questions go to `answer`, whose time is counted apart."""
        try:
            if not self._idle:  # the last call crashed, hung or was interrupted
                os.write(self._orders, b"r")
                self._await_ready()
            self._idle = False
            self._line.sendall(request)
            deadline = time.monotonic() + timeout
            latest = deadline + SOLVING_SECONDS  # an endless loop may go on asking
            while True:
                kind, *body = self._next(deadline, timeout)
                if kind == "done":
                    self._idle = True
                    return body
                if kind == "died":
                    raise Fault(_death(body[0]))
                if kind == "stop":
                    raise TilekitError(body[0])
                asked = time.monotonic()
                self._line.sendall(answer(*body))
                deadline = min(deadline + time.monotonic() - asked, latest)
        except OSError as error:
            self._close()
            raise Fault(f"lost its worker process ({error})") from error
        except KeyboardInterrupt:
            self._close()
            raise

    def renew(self) -> None:
        """Have the next call served by a fresh fork."""
        self._idle = False

    def take_printed(self) -> str:
        """What the library has printed since this was last asked."""
        text, self._printed = self._printed.decode(errors="replace"), bytearray()
        return text

    def _await_ready(self) -> list[Any]:
        deadline = time.monotonic() + START_SECONDS
        while True:
            kind, *body = self._next(deadline, START_SECONDS)
            if kind == "ready":
                return body[0]
            if kind == "stop" and self._idle:
                raise Fault(f"was stopped: {body[0].rstrip('.')}")
            if kind == "died" and self._idle:  # at first start; later it is news of the child before
                raise Fault(_death(body[0]))

    def _next(self, deadline: float, timeout: float) -> list[Any]:
        while True:
            line, complete, rest = self._received.partition(b"\n")
            if complete:
                self._received = rest
                with contextlib.suppress(ValueError):  # a dying child may leave half a line
                    return json.loads(line.decode(errors="replace"))
                continue
            left = deadline - time.monotonic()
            ready = self._selector.select(max(left, 0))
            # Output first: all that was printed before a reply is in the pipe by now.
            with contextlib.suppress(BlockingIOError):
                if ready:
                    self._printed = (self._printed + os.read(self._output, 2**20))[-PRINTED_BYTES:]
            if any(key.fileobj is self._line for key, _ in ready) and left > -1:
                if not (chunk := self._line.recv(2**20)):
                    raise Fault(_death(self._process.wait()))
                self._received += chunk
            elif left <= 0:
                self._close()
                raise Fault(str(Overdue(timeout)))


def _death(code: int) -> str:
    if code >= 0:
        return f"ended its process, with exit code {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"crashed with {name}" + (f", {_SIGNALS[name]}" if name in _SIGNALS else "")


def _close(owner: int, process: subprocess.Popen[bytes], line: socket.socket, selector: selectors.BaseSelector) -> None:
    if owner != os.getpid():
        return
    with process, line, selector:
        assert process.stdin
        process.stdin.close()  # the supervisor then ends its child, and collects it
        try:
            process.wait(0.5)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
