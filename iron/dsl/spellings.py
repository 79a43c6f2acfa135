"""Errors for what a newcomer may try, from NumPy or from AMD's IRON, each with what to write instead."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar, cast

import numpy as np

from iron.dsl.arguments import refuse
from iron.dsl.bytecode import listing_of, position_of
from iron.ir.diagnostics import DesignError, caller_frame, ends_at_users_line, here, most_alike
from iron.ir.dtypes import STREAMED

Function = TypeVar("Function", bound=Callable[..., object])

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
    **dict.fromkeys(
        ("Buffer", "LocalBuffer", "GlobalBuffer"),
        "use iron.local(shape, dtype) in a core, or iron.constant(array) for a table",
    ),
    "TensorAccessPattern": "index the tensor as in NumPy, or use tensor.strided(offset, sizes, strides)",
    "TensorTiler2D": "use tensor.tiles(shape)",
    "SequentialPlacer": "none is needed: iron.compile(design) places everything",
    "ScratchpadParameter": "use iron.Parameter(name, dtype)",
    "WorkerRuntimeBarrier": "none is needed: an iron.Parameter reaches a core before its body runs",
    "TaskGroup": "none is needed: the compiler adds the waits",
    "range_": "use iron.range()",
    "if_": "use `with iron.when(condition):`",
    "CompileTime": "use an ordinary argument of the function that builds the Design",
    **dict.fromkeys(
        ("tensor", "zeros", "ones", "empty", "arange", "rand", "randint"), "give NumPy arrays to program.run()"
    ),
    **dict.fromkeys(
        ("NPU1", "NPU2", "get_current_device", "set_current_device"),
        'name the device: Design(name, device="npu1") or "npu2"',
    ),
}
"""What to write for each name of `aie.iron` that this package lacks."""

_UPSTREAM_KEYWORDS = {
    **dict.fromkeys(("obj_type", "obj_types"), "objects are given by a shape: f.forward(shape=), or f.split(lengths)"),
    **dict.fromkeys(("dims_to_stream", "dims_from_stream"), "use layout=iron.tiled(r, s), or f.forward(view=)"),
    "placement": "write tile=(column, row)",
    "fn_args": "a core's function takes no arguments, and uses FIFOs by closure",
    "while_true": "write @core(loop=)",
    "stack_size": "write @core(stack=)",
    "repeat_count": "write f.forward(repeat=)",
    "pad_dimensions": "write f.forward(pad=)",
    "via_DMA": 'write via="dma"',
    "init_values": "write init=",
    "tap": "pass a view of the tensor, made by indexing, .tiles() or .strided()",
    **dict.fromkeys(("wait", "task_group"), "leave it out: the compiler adds the waits, and a launch waits for all"),
}
"""What to write for each keyword argument of `aie.iron` that this package lacks."""

_OTHER_OPERATIONS = ("imul", "neg", "abs", "invert", "lt", "le", "gt", "ge", "array_ufunc")
_OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
]

ONE_OF_THE_LIST = (
    "take one out, as in (x,) = fifo.acquire(1), or write `with fifo.consume() as x:`; np.stack() joins them"
)


class MissingName(DesignError, AttributeError):
    """A name that the language lacks. It is an AttributeError too, so that `hasattr` works."""


class MissingImport(DesignError, ImportError):
    """The same in `from iron import name`, where Python would replace an AttributeError by its own words."""


class WithHints:
    """The base of classes that answer a missing attribute with what to write instead."""

    __slots__ = ()
    _instead: ClassVar[Mapping[str, str]] = {}

    if not TYPE_CHECKING:  # A type checker would take this to mean that every attribute exists.

        def __getattr__(self, name: str) -> NoReturn:
            if name not in self._instead:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)
            with ends_at_users_line():
                raise MissingName(f"{type(self).__name__} has no .{name}()", here(), hint=self._instead[name])


class NotATile:
    """The base of what may be taken for a tile. Arithmetic on it raises the error that `_not_a_tile` gives."""

    __slots__ = ()

    def _not_a_tile(self) -> DesignError:
        raise NotImplementedError

    def _refuse_arithmetic(self, *args: object, **options: object) -> NoReturn:
        raise self._not_a_tile()


for _name in (*_OPERATORS, *(f"r{each}" for each in _OPERATORS), *_OTHER_OPERATIONS):
    setattr(NotATile, f"__{_name}__", NotATile._refuse_arithmetic)


class FifoSpellings(WithHints):
    """The base of ObjectFifo, which answers the spellings of AMD's IRON."""

    _instead: ClassVar[Mapping[str, str]] = {
        "cons": "use the FIFO itself: `with fifo.consume() as x:` in a core, fifo.drain(view) in a runtime sequence",
        "prod": "use the FIFO itself: `with fifo.produce() as y:` in a core, fifo.fill(view) in a runtime sequence",
    }

    if not TYPE_CHECKING:

        def __new__(cls, *args: object, **options: object) -> Self:
            has_array_type = any(getattr(each, "__origin__", None) is np.ndarray for each in (*args, *options.values()))
            if has_array_type or (args and not isinstance(args[0], str)):
                name = args[0] if args and isinstance(args[0], str) else options.get("name", "name")
                with ends_at_users_line():
                    raise refuse(
                        "an ObjectFifo needs a name as its first argument, and then a shape and an element type",
                        f"write ObjectFifo({name!r}, (16,), np.int32) for np.ndarray[(16,), np.dtype[np.int32]]",
                    )
            return super().__new__(cls)

        def __enter__(self, *args: object) -> NoReturn:
            raise refuse(
                "a FIFO gives its objects one at a time, through consume() and produce()",
                "write `with fifo.consume() as x:`, inside `for _ in iron.range(n):` for several",
            )

        __exit__ = __iter__ = __enter__


def call(what: str, function: Callable[..., Any], args: Sequence[object], options: Mapping[str, object]) -> Any:
    """Call a function of the language. Arguments that it does not take are refused, with what it does take."""
    try:
        return function(*args, **options)
    except TypeError:
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **options)
        except TypeError as error:
            hints = [_UPSTREAM_KEYWORDS[name] for name in options if name in _UPSTREAM_KEYWORDS]
            takes = ", ".join(name for name in signature.parameters if name != "self")
            raise refuse(f"{what}: {error}", hints[0] if hints else f"here it takes ({takes})") from None
        raise


def explains_arguments(function: Function) -> Function:
    """Marks a function whose namesake in NumPy or in AMD's IRON has other arguments, so that it is used by `call`."""
    what = function.__qualname__.removesuffix(".__init__") + "()"

    @wraps(function)
    def explaining(*args: object, **options: object) -> object:
        with ends_at_users_line():
            return call(what, function, args, options)

    return cast(Function, explaining)


def no_export(name: str, numpy_functions: Collection[str]) -> Exception:
    """The error for a name that the package `iron` lacks."""
    hint = _UPSTREAM_NAMES.get(name) or (f"np.{name} works on tiles" if name in numpy_functions else None)
    if hint is None and name in map(str, STREAMED):
        hint = f"use np.{name}"
    if hint is None:
        return AttributeError(f"module 'iron' has no attribute {name!r}")
    frame = caller_frame()
    is_import = listing_of(frame.f_code).ops[position_of(frame)].opname == "IMPORT_FROM"
    return (MissingImport if is_import else MissingName)(f"iron has no {name!r}", here(), hint=hint)


def no_attribute(value: object, name: str, numpy_functions: Collection[str]) -> MissingName:
    """The error for a method of an array or an int that a traced value lacks."""
    hint = _NUMPY_INSTEAD.get(name, _SEE_THE_MANUAL)
    if name in numpy_functions:
        hint = f"use the function np.{name}()"
    elif not hasattr(np.ndarray, name) and (similar := most_alike(name, dir(type(value)), cutoff=0.8)):
        hint = f"did you mean .{similar}?"
    return MissingName(f"{value!r} has no attribute {name!r}", here(), hint=hint)


def no_numpy_function(name: str) -> DesignError:
    """The error for a function of NumPy that does not work on traced values."""
    return refuse(f"np.{name} does not exist for values in a core", _NUMPY_INSTEAD.get(name, _SEE_THE_MANUAL))
