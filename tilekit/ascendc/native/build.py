"""From ``op_host`` sources to a shared library, with the system's compiler and a cache."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import mmap
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tilekit.ascendc.native import sanitizers
from tilekit.errors import TilekitError
from tilekit.files import PathLike, write_atomic

INCLUDE_DIR = Path(__file__).resolve().parent.with_name("include")
ENTRY_POINT = "tilekit_serve_1"
MAX_SOURCES = 256
COMPILE_SECONDS = 300
BUILDS_KEPT = 100
LENIENT_FLAGS = ("-fpermissive", "-Wno-narrowing")

_TRAPS = Path(__file__).with_name("traps.cpp")
_SOURCES = (".cpp", ".cc", ".cxx", ".c++")
_HEADERS = (".h", ".hpp", ".hh")
_NOT_HOST_CODE = re.compile(r"op_api|op_kernel.*|op_graph|framework|examples?|tests?|build.*|aclnn_.*|\..*", re.I)
_LAUNCHER = b"opdev/make_op_executor.h"  # included by the aclnn code that launches a kernel, whatever its name
# Without optimisation, an endless loop or a missing return stays as it was written. -g names plain structs' members.
_FLAGS = ("-O0", "-g", "-fPIC", "-w", *LENIENT_FLAGS)
_TRAP_FLAGS = ("-fwrapv", "-fsanitize=null,integer-divide-by-zero")  # these need no runtime but traps.cpp
# CANN's project templates have used both standards. For TILEKIT_BARE, see include/tilekit/host.h.
_DIALECTS = (["-std=gnu++17"], ["-std=gnu++17", "-DTILEKIT_BARE"], ["-std=gnu++11", "-DTILEKIT_BARE"])
_SIGNS_OF_CANN = re.compile(
    rb"lib(?:register|exe_graph|graph(?:_base)?|tiling_api|ascendalog|platform|c_sec|nnopbase|opp_registry|metadef)"
    rb"\.so|_ZNK?(?:4gert|2ge|3ops|16platform_ascendc|8optiling9TilingDef)\d|TbeLoadSoAndSaveToRegistry"
    rb"|GetRegisteredOpNum|GetOpImplFunctions"
)


def library_for(path: PathLike, include_dirs: Iterable[PathLike] = (), others: Iterable[PathLike] = ()) -> Path:
    """The shared library that `path` is, or that its sources build."""
    given = Path(path).expanduser().resolve()
    if not (given.is_dir() or given.is_file()):
        raise TilekitError(f"There is no file or folder {path}. Check the path.")
    if given.suffix.lower() in _HEADERS and given.is_file():
        raise TilekitError(f"{given.name} is a header. Give the .cpp file that includes it, or their folder.")
    if given.is_file() and given.suffix.lower() not in _SOURCES:
        return _checked_binary(given)
    root = given / "op_host" if (given / "op_host").is_dir() else given
    sources = _sources_in(root) if root.is_dir() else [root]
    for other in _paths(others, "source", "file or folder", Path.exists):
        sources += _sources_in(other) if other.is_dir() else [other]
    return _cached_build(
        list(dict.fromkeys(sources)), _search_path(root if root.is_dir() else root.parent, include_dirs)
    )


def cache_dir() -> Path:
    """Where builds are kept."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tilekit"
    folder = Path(os.environ.get("TILEKIT_CACHE") or default).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryFile(dir=folder):
            return folder
    except OSError as error:
        raise TilekitError(
            f"Cannot write to the build cache {folder}: {error.strerror}. Set TILEKIT_CACHE to a writable folder."
        ) from error


def _checked_binary(path: Path) -> Path:
    """Tell what a file is from its bytes, before any of its code runs."""
    rebuild = "Give its op_host sources instead, or build them with g++ -shared op_host/*.cpp $(tilekit cxx-flags)."
    try:
        with path.open("rb") as file:
            if file.read(4) not in (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"):
                raise TilekitError(f"{path.name} is not a shared library. Give a .cpp file, a folder, a .so or a .py.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if content.find(ENTRY_POINT.encode()) >= 0:
                    return path
                if content.find(b"tilekit_serve_") >= 0:
                    raise TilekitError(f"{path.name} was built with another version of tilekit's headers. {rebuild}")
                if _SIGNS_OF_CANN.search(content):
                    raise TilekitError(f"{path.name} was built against CANN, so it needs CANN's runtime. {rebuild}")
    except OSError as error:
        raise TilekitError(f"Cannot read {path}: {error.strerror}.") from error
    raise TilekitError(
        f"{path.name} was not built against tilekit's headers, and a library built against CANN needs CANN's "
        f"runtime. {rebuild}"
    )


def _sources_in(root: Path) -> list[Path]:
    sources = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if not _NOT_HOST_CODE.fullmatch(name))
        wanted = (name for name in sorted(names) if not name.startswith((".", "aclnn_")))
        sources += [Path(folder, name) for name in wanted if name.lower().endswith(_SOURCES)]
        if len(sources) > MAX_SOURCES:
            raise TilekitError(f"{root} has over {MAX_SOURCES} sources. Give one operator's op_host folder.")
    sources = [source for source in sources if not (source.is_file() and _LAUNCHER in source.read_bytes())]
    if not sources:
        raise TilekitError(f"{root} has no .cpp file. Give an op_host folder.")
    return sources


def _paths(given: Iterable[PathLike], role: str, kind: str, is_one: Callable[[Path], bool]) -> list[Path]:
    listed = [given] if isinstance(given, str | os.PathLike) else list(given or ())
    for path in listed:
        if not isinstance(path, str | os.PathLike) or not is_one(Path(path).expanduser()):
            raise TilekitError(f"The {role} {path!s:.200} is not a {kind}. Check the path.")
    return [Path(path).expanduser().resolve() for path in listed]


def _search_path(root: Path, include_dirs: Iterable[PathLike]) -> list[Path]:
    """The user's headers win over tilekit's stand-ins, except for a copy of CANN's own."""
    folders = [root, *_paths(include_dirs, "include folder", "folder", Path.is_dir)]
    of_cann = [each for each in folders if (each / "exe_graph").is_dir() or (each / "register/op_def.h").exists()]
    kernel = [folder for folder in [root.parent / "op_kernel"] if folder.is_dir()]
    return [*(folder for folder in folders if folder not in of_cann), INCLUDE_DIR, *of_cann, *kernel]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:24]


def _contents(files: Iterable[str]) -> str:
    return digest(*(hashlib.sha256(Path(file).read_bytes()).digest() for file in files))


def _cached_build(sources: list[Path], folders: list[Path]) -> Path:
    """A build is reused while every file that the compiler read is unchanged."""
    cache = cache_dir()
    headers = [sorted(file.name for file in folder.glob("*.h*")) for folder in folders]  # a new one may hide another
    recipe = digest(sources, folders, headers, _FLAGS, sanitizers.FLAGS, os.environ.get("CXX"))
    manifest = cache / f"{recipe}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        library = cache / f"{recipe}-{_contents(json.loads(manifest.read_bytes()))}.so"
        os.utime(library)
        return _checked_binary(library)
    started = time.time()
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        built, read = _build(sources, folders, Path(scratch))
        edited_meanwhile = any(started < os.path.getmtime(file) <= time.time() for file in read)
        library = built.replace(cache / f"{recipe}-{digest(started) if edited_meanwhile else _contents(read)}.so")
    write_atomic(manifest, json.dumps(read))
    with contextlib.suppress(OSError):  # another process may be pruning too
        for pattern in ("?" * 24 + "-" + "?" * 24 + ".so", "?" * 24 + ".json"):
            for old in sorted(cache.glob(pattern), key=os.path.getmtime)[:-BUILDS_KEPT]:
                old.unlink()
    return library


def _compiler() -> list[str]:
    asked = shlex.split(os.environ.get("CXX", ""))
    for command in [asked] if asked else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    looked = f"CXX names {asked[0]}, which is not there" if asked else "c++, g++ and clang++ are not on PATH"
    raise TilekitError(
        f"No C++ compiler was found: {looked}. Install g++ or clang++ (on Debian, apt install g++), "
        "or set CXX to a compiler's path."
    )


def _run(command: Sequence[object]) -> str | None:
    """What the compiler said if it failed, else None."""
    words = [str(word) for word in command]
    try:
        process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"LC_ALL": "C"},
            start_new_session=True,
        )
    except OSError as error:
        raise TilekitError(f"The C++ compiler {words[0]} cannot be run: {error.strerror}. Check CXX.") from error
    with process:
        try:
            said = process.communicate(timeout=COMPILE_SECONDS)[0]
        except subprocess.TimeoutExpired as error:
            raise TilekitError(f"The compiler ran for over {COMPILE_SECONDS} s. Split the source.") from error
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return said.decode(errors="replace") if process.returncode else None


def _build(sources: list[Path], folders: list[Path], scratch: Path) -> tuple[Path, list[str]]:
    """The library, and the files that went into it."""
    compiler = _compiler()
    sanitized = sanitizers.FLAGS if sanitizers.work_with(tuple(compiler)) else ()
    command = [*compiler, *_FLAGS, *(sanitized or _TRAP_FLAGS), *(f"-I{folder}" for folder in folders)]
    strict = ["-Wl,-z,defs"] if sys.platform == "linux" else []
    library, read = scratch / "library.so", {str(_TRAPS)}
    link = [*compiler, "-std=gnu++11", "-shared", "-fPIC", "-w", *strict, *sanitized, _TRAPS, "-o", library]
    objects: dict[Path, Path] = {}
    while True:
        outputs = [scratch / f"{len(objects) + number}.o" for number in range(len(sources))]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            read = read.union(*pool.map(functools.partial(_compile, command), sources, outputs))
        objects |= dict(zip(sources, outputs))
        if (said := _run([*link, *objects.values()])) is None:
            return library, sorted(read)
        sources = sorted(_companions(read, folders) - objects.keys()) if "undefined reference" in said else []
        if not sources or len(objects) > MAX_SOURCES:
            causes = dict.fromkeys(re.findall(r"(?:undefined reference to|multiple definition of) `[^\n]*?'", said))
            raise TilekitError(
                f"The sources do not link: {'; '.join(list(causes)[:8]) or said[:2000]}. Give each of one operator's "
                "host sources once, and name those outside op_host in sources (--source in a shell)."
            )


def _compile(command: list[str], source: Path, output: Path) -> set[str]:
    """The files that the compiler read."""
    command = [*command, "-MMD", "-MT", "object", "-x", "c++", "-c", str(source), "-o", str(output)]
    complaints = []
    for dialect in _DIALECTS:
        if (said := _run([*command, *dialect])) is None:
            break
        complaints.append(said)
        if "fatal error" in said or dialect == _DIALECTS[-1]:
            raise TilekitError(f"{source.name} does not compile.\n{_diagnosis(complaints[0])}")
    rule = os.fsdecode(output.with_suffix(".d").read_bytes()).replace("\\\n", " ").removeprefix("object:")
    return {re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in re.findall(r"(?:\\ |[^ \n])+", rule)}


def _companions(read: Iterable[str], folders: list[Path]) -> set[Path]:
    """The sources that are named like a header that was read: beside it, or at the same place under ``src``."""
    found = set()
    for header in (Path(file).resolve() for file in read if file.lower().endswith(_HEADERS)):
        under_src = [
            folder.with_name("src") / header.relative_to(folder)
            for folder in folders
            if folder.name in ("include", "inc") and header.is_relative_to(folder)
        ]
        found |= {place.with_suffix(suffix) for place in (header, *under_src) for suffix in _SOURCES}
    return {source for source in found if source.is_file() and "op_kernel" not in source.parts}


def _diagnosis(said: str) -> str:
    lines = said.splitlines()
    first = next((number for number, line in enumerate(lines) if "error" in line), 0)
    shown = "\n".join(line[:300] for line in lines[max(first - 3, 0) : first + 20])
    if "kernel_operator.h" in shown:
        return f"{shown}\nThis is kernel code. Give only the op_host sources."
    if "No such file" in shown or "file not found" in shown:
        return f"{shown}\nPass the folder that has this header in include_dirs (-I in a shell)."
    return shown
