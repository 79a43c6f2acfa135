"""Kernels written in C++, or already compiled."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec import Struct

from iron.dsl.arguments import as_dtype, as_int, as_shape, refuse
from iron.dsl.core_tracer import in_core
from iron.dsl.elementwise import as_operand, as_value, assign, convert, expr_of
from iron.dsl.tile import Operand as Value
from iron.dsl.values import RegisterScalar, Stored, allocate, stored
from iron.ir.diagnostics import Loc, SimulationError, here, listed
from iron.ir.dtypes import DType, is_float
from iron.ir.kernel import Call, Expr, External, Operand, Role

_SUFFIXES = (".cc", ".cpp", ".cxx", ".c", ".o")


class TileArgument(Struct, frozen=True):
    """An argument that points to a tile. That is row-major, unless it is a whole object of a FIFO with a layout."""

    shape: tuple[int, ...]
    dtype: type[np.generic]
    reads: ClassVar[bool]
    writes: ClassVar[bool]


class In(TileArgument, frozen=True):
    """The kernel only reads it."""

    reads, writes = True, False


class Out(TileArgument, frozen=True):
    """The kernel writes all of it."""

    reads, writes = False, True


class InOut(TileArgument, frozen=True):
    """The kernel reads it, and may write any of it."""

    reads, writes = True, True


class _Twin(Struct, frozen=True):
    """Refuses a function that returns its result, which would leave the kernel's outputs unwritten."""

    function: Callable[..., object]
    name: str
    loc: Loc

    def __call__(self, *arrays: object) -> None:
        result = self.function(*arrays)
        if result is not None and not any(np.may_share_memory(result, array) for array in arrays):
            message = f"the twin of kernel {self.name!r} returned its result"
            raise SimulationError(message, self.loc, hint="write it in place, as in y[:] = ..., and return nothing")


class ExternalKernel:
    """An `extern "C"` function in a C++ source or an object file, to be called from a core.

    `source` is a path, which if relative starts at the file that declares the kernel, or else the C++ itself.
    `stack` is the most bytes of stack that a call needs. `twin` is a NumPy function with the same arguments, which
    the default simulator calls in its place.
    """

    def __init__(
        self,
        name: str,
        source: str | os.PathLike[str],
        arguments: Sequence[TileArgument | type[np.generic]],
        *,
        flags: Sequence[str] = (),
        stack: int | None = None,
        twin: Callable[..., object] | None = None,
    ) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)):
            raise refuse(f"{name!r} is not the name of a C function")
        if re.fullmatch(r"main|core_\d+_\d+", name):
            raise refuse(f"a kernel cannot be named {name!r}, which aiecc uses for a core's own program")
        if not isinstance(source, str | os.PathLike) or "\0" in os.fspath(source):
            raise refuse(f"the source of kernel {name!r} must be a path or C++, not {source!r}")
        if not _is_list(flags) or not all(isinstance(flag, str) and "\0" not in flag for flag in flags):
            raise refuse(f"the flags of kernel {name!r} must be a list of strings, not {flags!r}")
        if not _is_list(arguments):
            raise refuse(f"the arguments of kernel {name!r} must be a list of In, Out, InOut and scalar types")
        if not (twin is None or callable(twin)):
            raise refuse(f"the twin of kernel {name!r} must be a function, not {twin!r}")
        loc, text = here(), None
        if isinstance(source, str) and "{" in source and not source.endswith(_SUFFIXES):
            source, text = f"{name}.cc", source
        path = (Path(loc.file).parent / source).resolve()
        need = None if stack is None else as_int(stack, "a stack size", least=0)
        if path.suffix not in _SUFFIXES:
            raise refuse(f"the source of kernel {name!r} must end in one of {listed(_SUFFIXES)}, not {path.name!r}")
        if flags and path.suffix == ".o":
            raise refuse(f"{path.name} is already compiled, so kernel {name!r} takes no flags")
        self._function = External(name, str(path), tuple(flags), need, twin and _Twin(twin, name, loc), loc, text)
        self._arguments = [_declared(f"argument {i} of kernel {name!r}", a) for i, a in enumerate(arguments, 1)]

    def __repr__(self) -> str:
        return f"<kernel {self._function.name!r} in {self._function.source}>"

    def __call__(self, *values: Value) -> None:
        tracer, name = in_core("a call of an external kernel"), self._function.name
        if len(values) != len(self._arguments):
            raise refuse(f"kernel {name!r} takes {len(self._arguments)} arguments, not {len(values)}")
        args: list[Operand | Expr] = []
        copies, pairs = [], list(zip(self._arguments, values, strict=True))
        tiles = {i: _tile(declared, value) for i, (declared, value) in enumerate(pairs) if declared.pointer}
        written = [tile.ref().buffer for i, tile in tiles.items() if pairs[i][0].writes]
        for i, (declared, value) in enumerate(pairs):
            if not declared.pointer:
                args.append(_scalar(declared, value))
                continue
            tile = passed = tiles[i]
            number = tile.ref().buffer
            buffer, aliased = tracer.buffers[number], written.count(number) > declared.writes
            # aiecc passes a bare pointer to the start of a buffer, so a part of one goes through a copy. So does a
            # buffer that the kernel writes under another name, since the twin could not tell what it would read.
            whole = tile.ref().covers(buffer) and tile.dtype == buffer.dtype and not tile.snapshot
            if aliased or not whole or (buffer.role is Role.CONSTANT and declared.writes):
                passed = allocate(Role.LOCAL, tile.shape, tile.dtype)
                if declared.reads:
                    assign(passed, tile)
                if declared.writes:
                    copies.append((tile, passed))
            args.append(Operand(passed.ref(), tile.dtype, declared.reads, declared.writes))
        tracer.emit(Call(self._function, tuple(args), here()))
        for tile, passed in copies:
            assign(tile, passed)


class _Argument(NamedTuple):
    what: str
    dtype: DType
    pointer: bool = False
    shape: tuple[int, ...] = ()
    reads: bool = True
    writes: bool = False


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _declared(what: str, argument: TileArgument | type[np.generic]) -> _Argument:
    if not isinstance(argument, TileArgument):
        return _Argument(what, as_dtype(argument, what))
    shape = as_shape(argument.shape, what)
    return _Argument(what, as_dtype(argument.dtype, what), True, shape, argument.reads, argument.writes)


def _scalar(declared: _Argument, value: object) -> Expr:
    what, dtype, operand = declared.what, declared.dtype, as_operand(value)
    if isinstance(operand, Stored | RegisterScalar):
        if operand.shape or operand.dtype != dtype:
            raise refuse(f"{what} is a scalar of {dtype}, not <traced {operand.dtype} tile {operand.shape}>")
        return convert(operand, dtype).expr(())
    if isinstance(operand, float) and not is_float(dtype):
        raise refuse(f"{what} is a scalar of {dtype}, not {operand!r}")
    return expr_of(operand, dtype, ())


def _tile(declared: _Argument, value: object) -> Stored:
    tile = stored(as_value(value))
    if (tile.shape, tile.dtype) != (declared.shape, declared.dtype):
        raise refuse(f"{declared.what} is {declared.dtype} {declared.shape}, not {tile.dtype} {tile.shape}")
    return tile
