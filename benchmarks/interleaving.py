"""Python kernels on the back end: their cycles with interleaving off and on.

    python benchmarks/interleaving.py

These are model cycles for one tile, without bank stalls, and nothing here ran on an NPU. Both versions of each kernel
also run on the interpreter, and must give what the simulator's NumPy arithmetic gives.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

import iron
from iron import Design, ObjectFifo, bfloat16, core, runtime_sequence
from iron.codegen.machine.cycles import Called, walk
from iron.codegen.machine.routine import Routine

Spec = tuple[tuple[int, ...], Any]


class Kernel(NamedTuple):
    function: Callable[..., Any]
    output: Spec
    inputs: list[Spec]
    tolerance: float = 0
    """As a share of each element's size plus the root mean square of the tile."""


def softmax(x: Any) -> Any:
    powers = iron.exp(x - x.max(axis=1, keepdims=True))
    return powers * (1 / powers.sum(axis=1, keepdims=True, dtype=np.float32)).astype(bfloat16)


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + iron.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


def requantise(x: Any) -> Any:
    return iron.saturate(iron.round_shift(x, 9), np.int8)


def fir(x: Any) -> Any:
    return sum(x[k : k + 1024].astype(np.int32) * weight for k, weight in enumerate([3, -5, 7, 11])) >> 4


I8, I16, I32, BF, F32 = (((1024,), dtype) for dtype in (np.int8, np.int16, np.int32, bfloat16, np.float32))
ROWS = ((8, 128), bfloat16)
ONE_BF16_STEP = 2**-7
KERNELS = {
    "GEMM int8, 64x64x64": Kernel(iron.matmul, ((64, 64), np.int32), [((64, 64), np.int8)] * 2),
    "GEMM int16, 32x64x32": Kernel(iron.matmul, ((32, 32), np.int32), [((32, 64), np.int16), ((64, 32), np.int16)]),
    "GEMM bf16, 32x64x32": Kernel(
        iron.matmul, ((32, 32), np.float32), [((32, 64), bfloat16), ((64, 32), bfloat16)], 1e-5
    ),
    "softmax bf16, 8x128": Kernel(softmax, ROWS, [ROWS], 2 * ONE_BF16_STEP),
    "sigmoid bf16": Kernel(lambda x: 1 / (1 + iron.exp(-x)), BF, [BF], 2 * ONE_BF16_STEP),
    "GELU bf16": Kernel(gelu, BF, [BF], 2 * ONE_BF16_STEP),
    "exp bf16": Kernel(iron.exp, BF, [BF], ONE_BF16_STEP),
    "exp f32": Kernel(iron.exp, F32, [F32], 1e-6),
    "sum int16": Kernel(lambda x: x.sum(dtype=np.int32, keepdims=True), ((1,), np.int32), [I16]),
    "row sums bf16, 8x128": Kernel(lambda x: x.sum(axis=1, dtype=np.float32), ((8,), np.float32), [ROWS], 1e-5),
    "largest int32": Kernel(lambda x: x.max(keepdims=True), ((1,), np.int32), [I32]),
    "requantise int32 to int8": Kernel(requantise, I8, [I32]),
    "batch norm bf16, 8x128": Kernel(lambda x, w: x * w[0] + w[1], ROWS, [ROWS, ((2, 128), bfloat16)]),
    "minimum int8": Kernel(iron.minimum, I8, [I8, I8]),
    "maximum int16": Kernel(iron.maximum, I16, [I16, I16]),
    "maximum bf16": Kernel(iron.maximum, BF, [BF, BF]),
    "FIR int16, 4 taps": Kernel(fir, I16, [((1028,), np.int16)]),
}


def design_of(kernel: Kernel, device: str) -> Design:
    with Design("kernel", device=device) as design:
        sources = [ObjectFifo(f"in{n}", *spec, depth=1) for n, spec in enumerate(kernel.inputs)]
        sink = ObjectFifo("out", *kernel.output, depth=1)

        @core
        def compute() -> None:
            tiles = [source.acquire(1)[0] for source in sources]
            with sink.produce() as y:
                y[...] = kernel.function(*tiles)
            for source in sources:
                source.release(1)

        tensors = [design.input(f"x{n}", *spec) for n, spec in enumerate(kernel.inputs)]
        result = design.output("y", *kernel.output)
        with runtime_sequence():
            for source, tensor in zip(sources, tensors, strict=True):
                source.fill(tensor)
            sink.drain(result)
    return design


def routines(program: iron.Program) -> list[Routine]:
    """One for each statement, all of which run once."""
    (compiled,) = program.lowered.cores.values()
    code = compiled.code
    calls = [step for step, _ in walk(code.routines["main"].timeline) if isinstance(step, Called)]
    return [code.routines[call.function] for call in calls]


def check(kernel: Kernel, program: iron.Program) -> None:
    arguments = program.sequence().sample_arguments(0, {})
    got, wanted = (program.run(backend=name, **arguments)["y"].astype(np.float64) for name in ("vliw", "sim"))
    np.testing.assert_allclose(got, wanted, kernel.tolerance, kernel.tolerance * np.sqrt(np.mean(wanted**2)))


def row(kernel: Kernel, device: str) -> str:
    programs = [iron.compile(design_of(kernel, device), interleave=interleave) for interleave in (False, True)]
    for program in programs:
        check(kernel, program)
    off, on = (sum(routine.cycles for routine in routines(program)) for program in programs)
    loops = [loop for routine in routines(programs[1]) for loop in routine.loops]
    loop = max(loops, key=lambda loop: loop.ii * int(loop.trips) * loop.entries)
    return f"{off} | {on} | {1 - on / off:.1%} | {loop.ii} / {loop.bound}"


def main() -> None:
    print("Model cycles without bank stalls. Tiles have 1024 elements unless a shape is given.\n")
    print("| Kernel | npu1: off | On | Gain | II / bound | npu2: off | On | Gain | II / bound |")
    print("|---" + "|---:" * 8 + "|")
    for name, kernel in KERNELS.items():
        print(f"| {name} | {row(kernel, 'npu1')} | {row(kernel, 'npu2')} |", flush=True)


if __name__ == "__main__":
    main()
