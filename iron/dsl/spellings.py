"""Errors for names that a newcomer may try, from NumPy or from AMD's IRON, each with what to write instead."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

from iron.dsl.arguments import refuse
from iron.ir.diagnostics import DesignError, here

_DATA_DEPENDENT_SHAPE = "a tile's shape is fixed while the design is built; mask with np.where(condition, x, 0)"
_ON_THE_HOST = "a value reaches Python only after a launch: send it through a FIFO, and read program.run()'s result"
_NUMPY_INSTEAD = {
    **dict.fromkeys(("nonzero", "flatnonzero", "argwhere", "unique", "compress", "extract"), _DATA_DEPENDENT_SHAPE),
    **dict.fromkeys(("item", "tolist", "tobytes"), _ON_THE_HOST),
    **dict.fromkeys(("einsum", "tensordot", "inner", "vdot"), "write it with iron.matmul(), or as (a * b).sum(axis)"),
    **dict.fromkeys(("convolve", "correlate"), "add up shifted slices: sum(x[k : k + n] * w[k] for k in range(taps))"),
    **dict.fromkeys(("sort", "argsort", "median"), "order pairs of slices with np.minimum() and np.maximum()"),
    **dict.fromkeys(("bincount", "histogram"), "count into an iron.local(): counts[x[i]] += 1 in an iron.range()"),
    **dict.fromkeys(("fmax", "fmin"), "use np.maximum() or np.minimum(), and np.isnan() to leave out NaNs"),
    "tan": "write np.sin(x) / np.cos(x)",
    "hypot": "write np.sqrt(a * a + b * b)",
    "linalg.norm": "write np.sqrt((x * x).sum())",
    "append": "use np.concatenate()",
    "flat": "use x.reshape(-1)",
}

UPSTREAM_NAMES = {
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

UPSTREAM_FIFO_METHODS = {
    "cons": "use the FIFO itself: `with fifo.consume() as x:` in a core, fifo.drain(view) in a runtime sequence",
    "prod": "use the FIFO itself: `with fifo.produce() as y:` in a core, fifo.fill(view) in a runtime sequence",
}


class MissingName(DesignError, AttributeError):
    """A name that the language lacks. It is an AttributeError too, so that `hasattr` works."""


def no_name(owner: str, name: str, instead: Mapping[str, str]) -> AttributeError:
    """The error for an attribute of `owner` that does not exist, with what to write if `instead` knows."""
    if name not in instead:
        return AttributeError(f"{owner} has no attribute {name!r}")
    return MissingName(f"{owner} has no {name!r}, which is a spelling of AMD's IRON", here(), hint=instead[name])


def no_attribute(value: object, name: str, numpy_functions: Collection[str]) -> MissingName:
    """The error for a method of an array or an int that a traced value lacks."""
    if name in numpy_functions:
        hint = f"write np.{name}(x)"
    else:
        hint = _numpy_hint(name, [known for known in dir(type(value)) if not known.startswith("_")], ".")
    return MissingName(f"{value!r} has no attribute {name!r}", here(), hint=hint)


def no_numpy_function(name: str, numpy_functions: Collection[str]) -> DesignError:
    """The error for a function of NumPy that does not work on traced values."""
    return refuse(f"np.{name} does not exist for values in a core", _numpy_hint(name, numpy_functions, "np."))


def _numpy_hint(name: str, known: Collection[str], prefix: str) -> str:
    if name in _NUMPY_INSTEAD:
        return _NUMPY_INSTEAD[name]
    hint = "docs/language.md lists what a core computes; anything else can be an iron.ExternalKernel"
    similar = get_close_matches(name, known, n=1, cutoff=0.8)
    return f"{prefix}{similar[0]} exists; {hint}" if similar else hint
