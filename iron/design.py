"""`Design`, the object that a user holds: it opens tracing, declares host tensors, and draws itself in a notebook.

It stands above `iron.dsl`, which fills in its `Declarations`, and above `iron.report`, which draws them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import prod
from types import FrameType, TracebackType
from typing import Any, Self, TypeVar

import numpy as np

from iron.device.tiles import CORE, KIND_OF_ROW, STACK_BYTES
from iron.dsl import calls
from iron.dsl.arguments import as_dtype, as_int, as_name, as_shape, refuse
from iron.dsl.declarations import Declarations
from iron.dsl.tensor import Tensor
from iron.dsl.tracer import Tracer, active, tracing
from iron.ir.arguments import Contents, TensorDecl, TensorRole
from iron.ir.collector import collecting_rarely
from iron.ir.diagnostics import DesignError, Loc, caller_frame, ends_at_users_line, here, is_users

T = TypeVar("T", bound=np.generic)
S = TypeVar("S", bound=tuple[int, ...])


class Design(Declarations):
    """Collects the tensors, parameters, FIFOs, cores and runtime sequences declared inside its `with`."""

    def __init__(self, name: str, device: str = "npu2") -> None:
        with ends_at_users_line():
            super().__init__(name, device)
        self._scopes: list[ExitStack] = []

    def __enter__(self) -> Self:
        self._scopes.append(scope := ExitStack())
        scope.enter_context(collecting_rarely())
        scope.enter_context(tracing(Tracer(self, "design")))
        self.set_open(True)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._scopes.pop().close()
        self.set_open(bool(self._scopes))
        ends_at_users_line().__exit__(kind, error, traceback)

    def __repr__(self) -> str:
        return f"<design {self.name!r} for {self.device}>"

    def _repr_svg_(self) -> str | None:
        from iron.report.dataflow import dataflow_svg  # Slow to import, and only a notebook asks.

        return None if self.needs_steps else dataflow_svg(self.graph())

    @staticmethod
    def current() -> Design:
        """The design whose `with` is open, for a library function that is called inside it."""
        design = active("a part of a design").design
        assert isinstance(design, Design)
        return design

    @property
    def columns(self) -> int:
        """Columns of the device. Each has a shim, a memory tile and `rows` cores."""
        return self.target.columns

    def narrower(self, columns: int) -> str:
        """The device with at most so many of these columns, for a design that is to be called."""
        columns = as_int(columns, "a number of columns", least=1)
        return self.device if columns >= self.columns else f"{self.target.generation.name}_{columns}col"

    @property
    def rows(self) -> int:
        """Cores in each column. They stand in rows 2 and up."""
        return KIND_OF_ROW.count(CORE)

    @property
    def core_memory(self) -> int:
        """Bytes that a core has for objects, locals and intermediate values."""
        return CORE.memory - STACK_BYTES

    def error(self, message: str, hint: str | None = None) -> DesignError:
        """For a library to raise: an error at the line that called into the library's module or package."""
        frame = caller_frame()
        library = _package_of(frame)
        while frame.f_back and _package_of(frame) == library:
            frame = frame.f_back
        if library in ("iron", _package_of(frame)) or not is_users(frame.f_code.co_filename):
            return refuse(message, hint)
        return DesignError(message, Loc(frame.f_code.co_filename, frame.f_lineno), hint=hint)

    def input(self, name: str, shape: S, dtype: type[T], *, pad_to: Sequence[int] | None = None) -> Tensor[T, S]:
        """A tensor that the caller gives. With `pad_to`, the design sees it with zeros added up to that shape."""
        return self._tensor(name, "input", shape, dtype, pad_to=pad_to)

    def output(self, name: str, shape: S, dtype: type[T], *, pad_to: Sequence[int] | None = None) -> Tensor[T, S]:
        """A tensor that starts each launch as zeros, and is returned. `pad_to` adds room that is not returned."""
        return self._tensor(name, "output", shape, dtype, pad_to=pad_to)

    def inout(self, name: str, shape: S, dtype: type[T]) -> Tensor[T, S]:
        """A tensor that the caller gives, and gets back as a changed copy."""
        return self._tensor(name, "inout", shape, dtype)

    def scratch(self, name: str, shape: S, dtype: type[T]) -> Tensor[T, S]:
        """A tensor that stays in host memory between launches. It starts as zeros."""
        return self._tensor(name, "scratch", shape, dtype)

    def constant(self, name: str, array: np.ndarray[S, np.dtype[T]]) -> Tensor[T, S]:
        """A tensor that is given here, once, such as a weight. No launch copies it.

        It keeps the values that the array has now: one that can be written to is copied.
        """
        if not isinstance(array, np.ndarray):
            raise refuse(f"constant {name!r} must be a NumPy array, not {type(array).__name__}", "use np.asarray()")
        contents = Contents(array.copy() if array.flags.writeable else array)
        return self._tensor(name, "constant", array.shape, array.dtype.newbyteorder("="), contents)

    def call(self, other: Design, /, **arguments: object) -> dict[str, Tensor]:
        """Run another design as a step that has the array to itself, and return its results by name.

        Its tensors are bound by name to views of this design's, and outputs that are left out become temporaries.
        A parameter takes a number or an expression in this design's; left out, it is this design's of that name.
        An argument that is None counts as left out.
        """
        if not isinstance(other, Design):
            raise refuse(f"design.call() takes a Design, not {other!r}", "call the function that returns it")
        return calls.call(self, other, {name: value for name, value in arguments.items() if value is not None})

    @contextmanager
    def step(self) -> Iterator[None]:
        """The cores and transfers of this block take the array in turn with the rest, if they do not fit beside it."""
        calls.add_edge(self)
        yield
        calls.add_edge(self)

    def _tensor(
        self,
        name: str,
        role: TensorRole,
        shape: object,
        dtype: object,
        contents: Contents | None = None,
        pad_to: object = None,
    ) -> Tensor[Any, Any]:
        what = f"tensor {as_name(name, 'a tensor')!r}"
        given = as_shape(shape, what)
        stored = given if pad_to is None else _as_room(pad_to, given, what)
        unpadded = None if stored == given else given
        decl = TensorDecl(name, role, stored, as_dtype(dtype, what), here(), contents, unpadded=unpadded)
        self.declare(decl)
        return Tensor(self, decl)


def _as_room(pad_to: object, shape: tuple[int, ...], what: str) -> tuple[int, ...]:
    room = as_shape(pad_to, f"the padding of {what}")
    least = (prod(shape),) if len(room) == 1 else shape
    if len(room) != len(least) or any(have < need for have, need in zip(room, least, strict=True)):
        hint = "give each axis at least its size, or give one axis that holds all the elements"
        raise refuse(f"{what} of shape {shape} cannot be padded to {room}", hint)
    return room


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
