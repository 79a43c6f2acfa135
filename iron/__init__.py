"""A Python DSL, compiler and simulator for AMD's Ryzen AI NPUs."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from iron.ir.collector import loading_modules

with loading_modules():
    from iron.design import Design
    from iron.dsl import index_arrays as _index_arrays  # noqa: F401  (These three register functions of NumPy.)
    from iron.dsl import shorthands as _shorthands  # noqa: F401
    from iron.dsl import statistics as _statistics  # noqa: F401
    from iron.dsl.activations import gelu, sigmoid, silu
    from iron.dsl.control import range as range
    from iron.dsl.control import when
    from iron.dsl.cores import Core, core, launched
    from iron.dsl.elementary import ceil, cos, erf, floor, sign, sin
    from iron.dsl.external import ExternalKernel, In, InOut, Out
    from iron.dsl.fifo import ObjectFifo, tiled
    from iron.dsl.functions import (
        clip,
        constant,
        exp,
        local,
        log,
        matmul,
        maximum,
        minimum,
        rint,
        round_shift,
        rsqrt,
        saturate,
        sqrt,
        tanh,
        where,
    )
    from iron.dsl.index import Index
    from iron.dsl.parameter import Parameter
    from iron.dsl.sequence import Transfer, runtime_sequence, send_parameters
    from iron.dsl.shaping import concatenate, pad, roll, stack
    from iron.dsl.tensor import Tensor
    from iron.dsl.tile import Tile
    from iron.ir.diagnostics import (
        DesignError,
        Hang,
        IronError,
        LaunchError,
        SimulationError,
        StateLost,
        UncheckedWarning,
    )
    from iron.ir.dtypes import bfloat16, int4, uint4

if TYPE_CHECKING:
    from iron import library, sim
    from iron.runtime.compiling import compile as compile
    from iron.runtime.program import Program
    from iron.runtime.session import Session, Timings
    from iron.runtime.tuning import tune
else:
    from iron.dsl.spellings import no_export
    from iron.dsl.traced import NUMPY_FUNCTIONS
    from iron.ir.diagnostics import ends_at_users_line

    # The compiler and the simulator load on first use, which keeps `import iron` quick.
    _LAZY = {
        "Program": "iron.runtime.program",
        "compile": "iron.runtime.compiling",
        "Session": "iron.runtime.session",
        "Timings": "iron.runtime.session",
        "tune": "iron.runtime.tuning",
    }

    _load = cache(loading_modules()(import_module))

    def __getattr__(name: str) -> object:
        if name in ("library", "sim"):
            return _load(f"iron.{name}")
        if name not in _LAZY:
            with ends_at_users_line():
                raise no_export(name, NUMPY_FUNCTIONS)
        return getattr(_load(_LAZY[name]), name)


# `range` and `compile` are left out, so that `from iron import *` hides no built-in.
__all__ = [
    "Core",
    "Design",
    "DesignError",
    "ExternalKernel",
    "Hang",
    "In",
    "InOut",
    "Index",
    "IronError",
    "LaunchError",
    "ObjectFifo",
    "Out",
    "Parameter",
    "Program",
    "Session",
    "SimulationError",
    "StateLost",
    "Tensor",
    "Tile",
    "Timings",
    "Transfer",
    "UncheckedWarning",
    "bfloat16",
    "ceil",
    "clip",
    "concatenate",
    "constant",
    "core",
    "cos",
    "erf",
    "exp",
    "floor",
    "gelu",
    "int4",
    "launched",
    "library",
    "local",
    "log",
    "matmul",
    "maximum",
    "minimum",
    "pad",
    "rint",
    "roll",
    "round_shift",
    "rsqrt",
    "runtime_sequence",
    "saturate",
    "send_parameters",
    "sigmoid",
    "sign",
    "silu",
    "sim",
    "sin",
    "sqrt",
    "stack",
    "tanh",
    "tiled",
    "tune",
    "uint4",
    "when",
    "where",
]
