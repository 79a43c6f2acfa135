"""Errors for names that a newcomer may try, from NumPy or from AMD's IRON, each with what to write instead."""

from collections.abc import Collection
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np

from iron.dsl.arguments import refuse
from iron.dsl.bytecode import listing_of, position_of
from iron.ir.diagnostics import DesignError, caller_frame, here

_DATA_DEPENDENT_SHAPE = "a tile's shape is fixed while the design is built; mask with np.where(condition, x, 0)"
_ON_THE_HOST = "a value reaches Python only after a launch: send it through a FIFO, and read program.run()'s result"
_SEE_THE_MANUAL = "docs/language.md lists what a core computes; anything else can be an iron.ExternalKernel"
_NUMPY_INSTEAD = {
    **dict.fromkeys(("nonzero", "flatnonzero", "argwhere", "unique", "compress", "extract"), _DATA_DEPENDENT_SHAPE),
    **dict.fromkeys(("item", "tolist", "tobytes"), _ON_THE_HOST),
    **dict.fromkeys(("einsum", "tensordot", "vecdot", "vdot"), "write it with iron.matmul(), or as (a * b).sum(axis)"),
    **dict.fromkeys(("convolve", "correlate"), "add up shifted slices: sum(x[k : k + n] * w[k] for k in range(taps))"),
    **dict.fromkeys(("sort", "argsort", "median"), "order pairs of slices with np.minimum() and np.maximum()"),
    **dict.fromkeys(("bincount", "histogram"), "count into an iron.local(): counts[x[i]] += 1 in an iron.range()"),
    **dict.fromkeys(("fmax", "fmin"), "use np.maximum() or np.minimum(), and np.isnan() to leave out NaNs"),
    "tan": "write np.sin(x) / np.cos(x)",
    "hypot": "write np.sqrt(a * a + b * b)",
    "sinh": "write (np.exp(x) - np.exp(-x)) / 2",
    "cosh": "write (np.exp(x) + np.exp(-x)) / 2",
    "exp2": "write np.exp(x * math.log(2))",
    "log10": "write np.log(x) / math.log(10)",
    "expm1": "write np.exp(x) - 1, which is less accurate near 0",
    "log1p": "write np.log(1 + x), which is less accurate near 0",
    "nan_to_num": "write np.where(np.isnan(x), 0, x), and clip the infinities",
    "isclose": "write abs(a - b) <= atol + rtol * abs(b)",
    "array_equal": "write (a == b).all()",
    "select": "write one np.where() inside another",
    "linalg.norm": "write np.sqrt((x * x).sum(axis))",
    **dict.fromkeys(("put", "add.at"), "assign one element at a time in an iron.range(), as in x[ids[i]] += v[i]"),
    "append": "use np.concatenate()",
    "flat": "use x.reshape(-1)",
}

_UPSTREAM_NAMES = {
    "Worker": "put @iron.core on a function without arguments, inside `with iron.Design(name):`",
    "jit": "write a function that returns a Design, and launch it with iron.compile(design).run(...)",
    "Runtime": "put the fills and drains under `with iron.runtime_sequence():`",
    "Kernel": "use iron.ExternalKernel(name, source, arguments)",
    "ExternalFunction": "use iron.ExternalKernel(name, source, arguments)",
    "Buffer": "use iron.local(shape, dtype) in a core, or iron.constant(array) for a table",
    "ScratchpadParameter": "use iron.Parameter(name, dtype)",
    "WorkerRuntimeBarrier": "none is needed: an iron.Parameter reaches a core before its body runs",
    "TaskGroup": "none is needed: the compiler adds the waits",
    "range_": "use iron.range()",
    "if_": "use `with iron.when(condition):`",
    "CompileTime": "use an ordinary argument of the function that builds the Design",
    **dict.fromkeys(("tensor", "zeros", "ones", "arange", "rand", "randint"), "give NumPy arrays to program.run()"),
    **dict.fromkeys(("NPU1", "NPU2", "get_current_device"), 'name the device: Design(name, device="npu1") or "npu2"'),
}
"""What to write for each name of `aie.iron` that this package lacks."""

_UPSTREAM_FIFO_METHODS = {
    "cons": "use the FIFO itself: `with fifo.consume() as x:` in a core, fifo.drain(view) in a runtime sequence",
    "prod": "use the FIFO itself: `with fifo.produce() as y:` in a core, fifo.fill(view) in a runtime sequence",
}

ONE_OF_THE_LIST = (
    "take one out, as in (x,) = fifo.acquire(1), or write `with fifo.consume() as x:`; np.stack() joins them"
)


class MissingName(DesignError, AttributeError):
    """A name that the language lacks. It is an AttributeError too, so that `hasattr` works."""


class MissingImport(DesignError, ImportError):
    """The same in `from iron import name`, where Python would replace an AttributeError by its own words."""


class FifoSpellings:
    """The base of ObjectFifo, which answers the spellings of AMD's IRON. A type checker must not see it accept them."""

    if not TYPE_CHECKING:

        def __new__(cls, *args: object, **options: object) -> Self:
            if "obj_type" in options or (args and not isinstance(args[0], str)):
                raise refuse(
                    "an ObjectFifo needs a name as its first argument, and then a shape and an element type",
                    f"write ObjectFifo({options.get('name', 'name')!r}, (16,), np.int32) "
                    "for np.ndarray[(16,), np.dtype[np.int32]]",
                )
            return super().__new__(cls)

        def __getattr__(self, name: str) -> NoReturn:
            if name not in _UPSTREAM_FIFO_METHODS:
                raise AttributeError(f"'ObjectFifo' object has no attribute {name!r}", name=name, obj=self)
            raise MissingName(
                f"a FIFO has no .{name}(), nor handles to pass", here(), hint=_UPSTREAM_FIFO_METHODS[name]
            )


def no_export(name: str, numpy_functions: Collection[str]) -> Exception:
    """The error for a name that the package `iron` lacks."""
    hint = _UPSTREAM_NAMES.get(name) or (f"np.{name} works on tiles" if name in numpy_functions else None)
    if hint is None:
        return AttributeError(f"module 'iron' has no attribute {name!r}")
    frame = caller_frame()
    is_import = listing_of(frame.f_code).ops[position_of(frame)].opname == "IMPORT_FROM"
    return (MissingImport if is_import else MissingName)(f"iron has no {name!r}", here(), hint=hint)


def no_attribute(value: object, name: str, numpy_functions: Collection[str]) -> MissingName:
    """The error for a method of an array or an int that a traced value lacks."""
    from difflib import get_close_matches  # Only an error needs it.

    hint = _NUMPY_INSTEAD.get(name, _SEE_THE_MANUAL)
    if name in numpy_functions:
        hint = f"use the function np.{name}()"
    elif not hasattr(np.ndarray, name) and (similar := get_close_matches(name, dir(type(value)), n=1, cutoff=0.8)):
        hint = f"did you mean .{similar[0]}?"
    return MissingName(f"{value!r} has no attribute {name!r}", here(), hint=hint)


def no_numpy_function(name: str) -> DesignError:
    """The error for a function of NumPy that does not work on traced values."""
    return refuse(f"np.{name} does not exist for values in a core", _NUMPY_INSTEAD.get(name, _SEE_THE_MANUAL))
