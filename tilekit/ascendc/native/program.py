"""C++ programs with a ``main`` of their own: the flags that build one, and the Python that answers its questions."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import socket
import sys
import warnings

from tilekit.ascendc.native import wire
from tilekit.ascendc.native.build import INCLUDE_DIR, LENIENT_FLAGS, cache_dir, digest
from tilekit.ascendc.native.callbacks import Callbacks
from tilekit.errors import TilekitError
from tilekit.files import write_atomic

_SPLIT_BY_A_SHELL = re.compile(r"[^\w/.+@:=,~-]")


def cxx_flags() -> list[str]:
    """Compiler and linker flags for the end of a ``g++`` line. No word of them needs quoting."""
    include = f"-I{INCLUDE_DIR}"
    if _SPLIT_BY_A_SHELL.search(include):  # $(...) would cut it at a space, so the compiler reads it from a file
        include = f"@{write_atomic(cache_dir() / f'{digest(include)}.flags', shlex.quote(include))}"
        if _SPLIT_BY_A_SHELL.search(include):
            raise TilekitError(f"A shell would split {INCLUDE_DIR}. Set TILEKIT_CACHE to a folder with a plain name.")
    paths = {"PYTHON": sys.executable, "HOME": str(INCLUDE_DIR.parents[2])}
    macros = [f"-DTILEKIT_{name}=0x{os.fsencode(path).hex()}" for name, path in paths.items()]
    return [include, "-g", "-fPIC", *LENIENT_FLAGS, *macros, "-pthread", "-ldl"]


def answer() -> None:
    """Answer the program at the other end of standard input, until it ends. See ``include/tilekit/program.h``."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C in a debugger is meant for the program
    callbacks = Callbacks(None)
    with socket.socket(fileno=0) as line, line.makefile("rb") as questions:
        line.sendall(b"r")
        for question in questions:
            _, kind, name, arguments, callbacks.platform = json.loads(question.decode(errors="replace"))
            with warnings.catch_warnings(record=True, action="always") as logged:
                try:
                    reply = callbacks(kind, name, arguments)
                except TilekitError as error:
                    reply = wire.words(-1) + wire.block(str(error).encode())
            for each in logged:
                print(f"[WARNING] {name}: {each.message}", file=sys.stderr, flush=True)
            line.sendall(reply)
