"""What the vectoriser makes of common kernels.

python benchmarks/vectoriser.py
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

import iron
from iron import Design, ObjectFifo, bfloat16, core, runtime_sequence
from iron.codegen.vector.vectorise import work

Spec = tuple[tuple[int, ...], Any]
N, SQUARE = 1024, (64, 64)


def _fir(x: Any) -> Any:
    return sum(x[k : k + N].astype(np.int32) * (k + 2) for k in range(8)) >> 6


# A function, its result and its operands.
KERNELS: dict[str, tuple[Callable[..., Any], Spec, list[Spec]]] = {
    "add, int16": (lambda a, b: a + b, ((N,), np.int16), [((N,), np.int16)] * 2),
    "multiply, int32": (lambda a, b: a * b, ((N,), np.int32), [((N,), np.int32)] * 2),
    "multiply, bfloat16": (lambda a, b: a * b, ((N,), bfloat16), [((N,), bfloat16)] * 2),
    "multiply, float32": (lambda a, b: a * b, ((N,), np.float32), [((N,), np.float32)] * 2),
    "requantise": (lambda x: iron.saturate(iron.round_shift(x, 9), np.int8), ((N,), np.int8), [((N,), np.int32)]),
    "8-tap filter, int16": (_fir, ((N,), np.int16), [((N + 8,), np.int16)]),
    "exp, bfloat16": (iron.exp, ((N,), bfloat16), [((N,), bfloat16)]),
    "exp, float32": (iron.exp, ((N,), np.float32), [((N,), np.float32)]),
    "64 x 64 x 64 product, int8": (iron.matmul, (SQUARE, np.int32), [(SQUARE, np.int8)] * 2),
    "64 x 64 x 64 product, bfloat16": (iron.matmul, (SQUARE, np.float32), [(SQUARE, bfloat16)] * 2),
}


def one_core(function: Callable[..., Any], result: Spec, operands: list[Spec], device: str) -> Design:
    with Design("kernel", device=device) as design:
        sources: list[Any] = [ObjectFifo(f"in{n}", *spec, depth=1) for n, spec in enumerate(operands)]
        sink: Any = ObjectFifo("out", *result, depth=1)

        @core
        def compute() -> None:
            with sink.produce() as y:
                y[:] = function(*(source.acquire(1)[0] for source in sources))
            for source in sources:
                source.release(1)

        with runtime_sequence():
            for source, spec in zip(sources, operands, strict=True):
                source.fill(design.input(source.name, *spec))
            sink.drain(design.output("out", *result))
    return design


def instructions(design: Design) -> int:
    (compiled,) = iron.compile(design).lowered.cores.values()
    return sum(work(call.function.body) for call in compiled.program.plan.calls.values())


def main() -> None:
    print(f"{'Instructions for 32 results':32} {'npu1':>6} {'npu2':>6}")
    for name, (function, result, operands) in KERNELS.items():
        counts = [instructions(one_core(function, result, operands, device)) for device in ("npu1", "npu2")]
        print(f"{name:32}", *(f"{32 * count / prod(result[0]):6.1f}" for count in counts))


if __name__ == "__main__":
    main()
