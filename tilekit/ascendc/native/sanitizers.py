"""The compiler's address and undefined-behaviour sanitizers: building with them, running under them, their reports."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# Unaligned access and null with a length of 0 work on every host of CANN, and sources rely on both.
# The last two checks would add half to the time of a build.
FLAGS = ("-fsanitize=address,undefined", "-fno-sanitize=alignment,nonnull-attribute,vptr,pointer-overflow")
START_ATTEMPTS = 5  # where addresses are randomised widely, older runtimes crash at random as they start
_ADDRESS_OPTIONS = (
    "detect_leaks=0:detect_odr_violation=0:abort_on_error=1:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:"
    "print_legend=0:quarantine_size_mb=16:max_allocation_size_mb=4096:color=never"
)
_ADDRESS_REPORT = re.compile(r"=+\n==\d+==ERROR: AddressSanitizer: ([^\n]*?)(?: on | \(|:| 0x|\n)(.*)", re.S)
_FRAME = re.compile(r"^ +#\d+ 0x\w+ in .* (/.*?):(\d+)", re.M)
_UNDEFINED = re.compile(r"(?:.*/)?([^/\n]*?:\d+):\d+: runtime error: (.*)\n")
_NOT_THE_USERS = "/ascendc/include/", "/c++/", "sanitizer"


@functools.cache
def work_with(compiler: tuple[str, ...]) -> bool:
    """Whether that compiler has the sanitizers, and a Python can load what it builds with them."""
    if sys.platform != "linux":
        return False
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "probe.so")
        build = [*compiler, *FLAGS, "-shared", "-fPIC", "-Wl,-z,defs", "-x", "c++", "-", "-o", str(library)]
        load = [sys.executable, "-I", "-S", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", str(library)]
        try:
            if subprocess.run(build, input=b"int *probe() { return new int; }", capture_output=True).returncode:
                return False
            env = os.environ | environment(library)
            runs = (subprocess.run(load, env=env, capture_output=True, timeout=30) for _ in range(START_ATTEMPTS))
            return any(run.returncode == 0 for run in runs)
        except (OSError, subprocess.TimeoutExpired):
            return False


def environment(library: Path) -> dict[str, str]:
    """What a process needs in order to load `library`; nothing, unless it was built with the address sanitizer."""
    if sys.platform != "linux" or b"__asan_init" not in library.read_bytes():
        return {}
    needed = subprocess.run(["ldd", library], capture_output=True, text=True).stdout
    # The runtime must come first, and it looks for C++'s own as it starts.
    runtimes = [
        found[1] for name in ("libasan", r"libstdc\+\+") if (found := re.search(rf"{name}\S* => (\S+)", needed))
    ]
    return {"LD_PRELOAD": ":".join(runtimes), "ASAN_OPTIONS": _ADDRESS_OPTIONS, "UBSAN_OPTIONS": "color=never"}


def findings(printed: str) -> tuple[list[str], str]:
    """A sentence for each report in a function's output, and the output without the reports."""
    found = [f"Undefined behaviour at {place}: {what}." for place, what in _UNDEFINED.findall(printed)]
    printed = _UNDEFINED.sub("", printed)
    if report := _ADDRESS_REPORT.search(printed):
        frames = (each for each in _FRAME.findall(report[2]) if not any(part in each[0] for part in _NOT_THE_USERS))
        place = next((f" at {Path(file).name}:{line}" for file, line in frames), "")
        found.append(f"An invalid use of memory{place}: {report[1]}.")
        printed = printed[: report.start()]
    return list(dict.fromkeys(found)), printed
