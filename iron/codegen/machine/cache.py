"""Compiled routines, kept in memory and on disk under a digest of all that went into them.

The digest covers the function, the target, the style and the source of the back end itself, so an entry is never stale.
A build that finds all its routines here does not even load the compiler. The cache only saves time: an entry that
cannot be read is made again, and one that cannot be written is done without.
"""

import hashlib
import os
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import msgspec
import numpy as np

import iron.device.isa
import iron.ir.program
from iron.codegen.machine.routine import Routine
from iron.codegen.machine.style import Style
from iron.device.tiles import Architecture
from iron.ir.cache import cache_directory
from iron.ir.dtypes import DType
from iron.ir.program import Function

FOLDER_BYTES = 256 << 10
"""Entries are spread over 256 folders by their digests. Each keeps the most recently used, up to this size."""
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@lru_cache(maxsize=1024)
def routine_of(function: Function, architecture: Architecture, style: Style, is_main: bool) -> Routine:
    inputs = msgspec.json.encode((function, architecture, style, is_main), enc_hook=_plain)
    digest = hashlib.sha256(compiler_digest() + inputs).hexdigest()
    entry = cache_directory() / "routines" / digest[:2] / digest
    if routine := _read(entry):
        return routine
    from iron.codegen.machine.compiler import compile_routine

    routine = compile_routine(function, architecture, style, is_main)
    with suppress(OSError):
        _write(entry, routine)
        _prune(entry.parent)
    return routine


@cache
def _plain(value: DType | np.integer) -> str | int:
    return value.name if isinstance(value, np.dtype) else int(value)


@cache
def compiler_digest() -> bytes:
    """Of every file whose text can change the bytes of a routine."""
    machine, ir = Path(__file__).parent, Path(iron.ir.program.__file__).parent
    files = [*machine.rglob("*.py"), *Path(iron.device.isa.__file__).parent.rglob("*.py")]
    files += [machine.parent / "vector" / "controls.py", ir / "program.py", ir / "affine.py", ir / "dtypes.py"]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).digest()


def _checksum(entry: Path, data: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + data).digest()


def _read(entry: Path) -> Routine | None:
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(entry, data):
        return None
    with suppress(OSError):
        os.utime(entry)
    return msgspec.msgpack.decode(data, type=Routine)


def _write(entry: Path, routine: Routine) -> None:
    """An entry appears whole or not at all, so builds may be interrupted or run side by side."""
    import tempfile

    data = msgspec.msgpack.encode(routine)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=entry.parent, delete=False) as file:
        file.write(_checksum(entry, data) + data)
    os.replace(file.name, entry)


def _prune(folder: Path) -> None:
    files = sorted(os.scandir(folder), key=lambda file: file.stat().st_mtime_ns, reverse=True)
    total = 0
    for file in files:
        if total > FOLDER_BYTES:
            os.unlink(file)
        total += file.stat().st_size
