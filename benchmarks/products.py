"""One call of `iron.matmul` on one core: its cycles, and their share of the multiplier's peak.

    python -m benchmarks.products

These are model cycles, with the operands in different banks, and nothing here ran on an NPU. Each kernel also runs on
the interpreter, and must give what the simulator's NumPy arithmetic gives.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import iron
from benchmarks.interleaving import Kernel, check, design_of, requantise, routines
from benchmarks.measure import print_table
from iron import bfloat16
from iron.device.tiles import DEVICES
from iron.ir.kernel import MatMul, Store, walk
from iron.sim.timing import Costs
from iron.sim.timing.work import work_of


def accumulated(a: Any, b: Any, precision: Any = "exact") -> Any:
    total = iron.local((a.shape[0], b.shape[1]), np.float32 if a.dtype == bfloat16 else np.int32, persistent=True)
    total[:] = iron.matmul(a, b, acc=total, precision=precision)
    return total


def product(function: Any, m: int, k: int, n: int, factor: Any, result: Any, transposed: bool = False) -> Kernel:
    def turned(a: Any, b: Any) -> Any:
        return function(a, b.T)

    inputs = [((m, k), factor), ((n, k) if transposed else (k, n), factor)]
    return Kernel(turned if transposed else function, ((m, n), result), [*inputs], 1e-5 if factor is bfloat16 else 0)


KERNELS = {
    "`int8`, 64 x 64 x 64": product(iron.matmul, 64, 64, 64, np.int8, np.int32),
    "The same, added to `acc`": product(accumulated, 64, 64, 64, np.int8, np.int32),
    "The same, requantised to `int8`": product(
        lambda a, b: requantise(iron.matmul(a, b)), 64, 64, 64, np.int8, np.int8
    ),
    "`int8`, 64 x 128 x 64, added to `acc`": product(accumulated, 64, 128, 64, np.int8, np.int32),
    "`int16`, 32 x 128 x 32": product(iron.matmul, 32, 128, 32, np.int16, np.int32),
    "`bfloat16`, 64 x 64 x 64": product(iron.matmul, 64, 64, 64, bfloat16, np.float32),
    "`bfloat16`, 32 x 128 x 64, added to `acc`": product(accumulated, 32, 128, 64, bfloat16, np.float32),
    "The same, with `b.T`": product(accumulated, 32, 128, 64, bfloat16, np.float32, transposed=True),
    "The same, with 32 columns": product(accumulated, 32, 128, 32, bfloat16, np.float32),
    "The same, with 16 columns": product(accumulated, 32, 128, 16, bfloat16, np.float32),
    '32 x 128 x 64 with `precision="block"`': product(
        partial(accumulated, precision="block"), 32, 128, 64, bfloat16, np.float32
    ),
}


def cells(kernel: Kernel, device: str) -> Iterator[str]:
    program = iron.compile(design_of(kernel, device))
    check(kernel, program)
    (core,) = program.design.cores.values()
    (store,) = (stmt for stmt in walk(core.kernel.body) if isinstance(stmt, Store) and isinstance(stmt.value, MatMul))
    cycles = routines(program)[0].cycles
    yield str(cycles)
    yield f"{work_of(store, Costs.of(DEVICES[device].generation)).at_peak / cycles:.0%}"


if __name__ == "__main__":
    rows = ([name, *cells(kernel, "npu1"), *cells(kernel, "npu2")] for name, kernel in KERNELS.items())
    print_table("One call", ["Product, M x K x N", "npu1, cycles", "Of peak", "npu2, cycles", "Of peak"], rows)
