"""The worker process. It loads a library and serves from a forked child, so that a crash costs only a fork.

It runs as a script with the standard library alone. A byte on standard input asks for a fresh child, and the end of
standard input, which also comes when the notebook dies, ends both processes.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import sys

MEMORY_BYTES = 4 * 2**30  # a loop that allocates without end fails long before the machine does
WATCH_SECONDS = 0.2


def resident_bytes(process: int) -> int:
    with open(f"/proc/{process}/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize()


def supervise(library: str, entry_point: str, line: int) -> None:
    """Serve on the socket `line` until standard input ends."""
    # The address sanitizer has reserved terabytes, so under it the child's memory is watched instead.
    watched = hasattr(ctypes.CDLL(None), "__asan_init")
    for limit, most in [(resource.RLIMIT_CORE, 0)] + ([] if watched else [(resource.RLIMIT_AS, MEMORY_BYTES)]):
        with contextlib.suppress(ValueError, OSError):  # already lower, or not a limit on this system
            resource.setrlimit(limit, (most, most))
    try:
        serve = getattr(ctypes.CDLL(library), entry_point)
    except (OSError, AttributeError) as error:
        sys.exit(str(error))
    while True:
        while select.select([line], [], [], 0)[0] and os.read(line, 2**16):
            pass  # a request that the last child never read
        ended, alive = os.pipe()
        child = os.fork()
        if child == 0:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            serve(line, os.dup(line))
            os._exit(0)
        os.close(alive)
        while not (ready := select.select([0, ended], [], [], WATCH_SECONDS if watched else None)[0]):
            if resident_bytes(child) > MEMORY_BYTES // 2:
                print("It took over 2 GiB of memory.", flush=True)
                os.kill(child, signal.SIGKILL)
        running = 0 in ready
        if running:
            os.kill(child, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not running:
            os.write(line, b'\n["died",%d]\n' % code)
        os.close(ended)
        if not os.read(0, 1):
            return


if __name__ == "__main__":
    supervise(sys.argv[1], sys.argv[2], int(sys.argv[3]))
