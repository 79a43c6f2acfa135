"""Compiled routines, kept in memory and on disk. A build that finds all its routines never loads the compiler."""

from functools import cache, lru_cache
from pathlib import Path

import msgspec

import iron.device.isa
import iron.ir.program
from iron.codegen.disk import Entry, source_digest
from iron.codegen.machine.routine import Routine
from iron.codegen.machine.style import Style
from iron.device.tiles import Architecture
from iron.ir.program import Function


@lru_cache(maxsize=1024)
def routine_of(function: Function, architecture: Architecture, style: Style, is_main: bool) -> Routine:
    """The machine code of a function, from the cache on disk if it is there."""
    entry = Entry("routines", compiler_digest(), (function, architecture, style, is_main))
    if data := entry.read():
        return msgspec.msgpack.decode(data, type=Routine)
    from iron.codegen.machine.compiler import compile_routine

    routine = compile_routine(function, architecture, style, is_main)
    entry.write(msgspec.msgpack.encode(routine))
    return routine


@cache
def compiler_digest() -> bytes:
    """Of every file whose text can change the bytes of a routine."""
    machine, ir = Path(__file__).parent, Path(iron.ir.program.__file__).parent
    files = [*machine.rglob("*.py"), *Path(iron.device.isa.__file__).parent.rglob("*.py")]
    files += [machine.parent / "vector" / "controls.py", ir / "program.py", ir / "affine.py", ir / "dtypes.py"]
    return source_digest(files)
