"""Compiled routines, kept by their content."""

from functools import lru_cache

from iron.codegen.machine.compiler import compile_routine
from iron.codegen.machine.routine import Routine
from iron.codegen.machine.target import Style, target_of
from iron.device.tiles import Generation
from iron.ir.program import Function


@lru_cache(maxsize=1024)
def routine_of(function: Function, generation: Generation, style: Style, is_main: bool) -> Routine:
    return compile_routine(function, target_of(generation.architecture), style, is_main)
