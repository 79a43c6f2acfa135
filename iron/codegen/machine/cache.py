"""Compiled routines, kept in memory and on disk. A build that finds all its routines never loads the compiler."""

from functools import lru_cache

import msgspec

from iron.codegen.disk import CacheEntry
from iron.codegen.machine.routine import Routine
from iron.codegen.machine.style import Style
from iron.device.tiles import Architecture
from iron.ir.program import Function


@lru_cache(maxsize=1024)
def routine_of(function: Function, architecture: Architecture, style: Style, is_main: bool) -> Routine:
    """The machine code of a function, from the cache on disk if it is there."""
    entry = CacheEntry("routines", (function, architecture, style, is_main))
    if data := entry.read():
        return msgspec.msgpack.decode(data, type=Routine)
    from iron.codegen.machine.compiler import compile_routine

    routine = compile_routine(function, architecture, style, is_main)
    entry.write(msgspec.msgpack.encode(routine))
    return routine
