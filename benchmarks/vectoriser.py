"""The cycles that a core spends on common kernels, read from their machine code.

python benchmarks/vectoriser.py [part of a name]
"""

import sys
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

import iron
from iron import Design, ObjectFifo, bfloat16, core, runtime_sequence
from iron.library import kernels

Spec = tuple[tuple[int, ...], Any]
N = 2048
SHORT: Spec = ((N,), bfloat16)
SINGLE: Spec = ((N,), np.float32)
BYTES: Spec = ((N,), np.uint8)
HALVES: Spec = ((N,), np.int16)
WORDS: Spec = ((N,), np.int32)


class Kernel(NamedTuple):
    function: Callable[..., Any]
    result: Spec
    operands: list[Spec]
    terms: int = 1
    """Of a reduction, for each result."""

    @property
    def elements(self) -> int:
        """A pixel or a pair counts once."""
        return self.terms * prod(size for size in self.result[0] if size > 4)


def _fir(x: Any, step: int) -> Any:
    return sum(x[k : k + N * step : step].astype(np.int32) * (k + 2) for k in range(8)) >> 6


def _luma(red: Any, green: Any, blue: Any) -> Any:
    return (77 * red.astype(np.uint16) + 150 * green.astype(np.uint16) + 29 * blue.astype(np.uint16)) >> 8


def _yuv(*channels: Any) -> Any:
    red, green, blue = (channel.astype(np.int32) for channel in channels)
    rows = [(77, 150, 29, 0), (-43, -85, 128, 128), (128, -107, -21, 128)]
    return iron.stack([(r * red + g * green + b * blue + 256 * bias >> 8).astype(np.uint8) for r, g, b, bias in rows])


KERNELS = {
    "Add, int16": Kernel(np.add, HALVES, [HALVES] * 2),
    "Multiply, int32": Kernel(np.multiply, WORDS, [WORDS] * 2),
    "Multiply, bfloat16": Kernel(np.multiply, SHORT, [SHORT] * 2),
    "Multiply, float32": Kernel(np.multiply, SINGLE, [SINGLE] * 2),
    "Divide, bfloat16": Kernel(np.divide, SHORT, [SHORT] * 2),
    "rsqrt, bfloat16": Kernel(iron.rsqrt, SHORT, [SHORT]),
    "Requantise int32 to int8": Kernel(lambda x: kernels.requantize(x, 9, np.int8), ((N,), np.int8), [WORDS]),
    "exp, float32": Kernel(iron.exp, SINGLE, [SINGLE]),
    "exp, bfloat16": Kernel(iron.exp, SHORT, [SHORT]),
    "sigmoid, bfloat16": Kernel(iron.sigmoid, SHORT, [SHORT]),
    "tanh, bfloat16": Kernel(iron.tanh, SHORT, [SHORT]),
    "silu, bfloat16": Kernel(iron.silu, SHORT, [SHORT]),
    "gelu, bfloat16": Kernel(iron.gelu, SHORT, [SHORT]),
    "SwiGLU, bfloat16": Kernel(kernels.swiglu, SHORT, [SHORT] * 2),
    "Softmax of rows of 1024, bfloat16": Kernel(kernels.softmax, ((8, 1024), bfloat16), [((8, 1024), bfloat16)]),
    "Softmax of rows of 128, bfloat16": Kernel(kernels.softmax, ((64, 128), bfloat16), [((64, 128), bfloat16)]),
    "Maxima of rows of 64, bfloat16": Kernel(lambda x: x.max(1), ((64,), bfloat16), [((64, 64), bfloat16)], 64),
    "Sums of rows of 64, bfloat16": Kernel(lambda x: x.sum(1), ((64,), np.float32), [((64, 64), bfloat16)], 64),
    "8-tap filter, int16": Kernel(lambda x: _fir(x, 1), HALVES, [((N + 8,), np.int16)]),
    "The same with a step of 4": Kernel(lambda x: _fir(x, 4), HALVES, [((4 * N + 8,), np.int16)]),
    "Luma from planes, uint8": Kernel(lambda x: _luma(*x), BYTES, [((3, N), np.uint8)]),
    "Luma from RGBA": Kernel(lambda x: _luma(*x.T[:3]), BYTES, [((N, 4), np.uint8)]),
    "Luma from RGB": Kernel(lambda x: _luma(*x.T), BYTES, [((N, 3), np.uint8)]),
    "YUV from planes": Kernel(lambda x: _yuv(*x), ((3, N), np.uint8), [((3, N), np.uint8)]),
    "YUV planes from RGB": Kernel(lambda x: _yuv(*x.T), ((3, N), np.uint8), [((N, 3), np.uint8)]),
    "Two planes to pairs, int16": Kernel(lambda x: x.T, ((N, 2), np.int16), [((2, N), np.int16)]),
    "Three planes to RGB, uint8": Kernel(lambda x: x.T, ((N, 3), np.uint8), [((3, N), np.uint8)]),
    "Reversal, int16": Kernel(lambda x: x[::-1], HALVES, [HALVES]),
    "Transpose of 64 x 64, bfloat16": Kernel(lambda x: x.T, ((64, 64), bfloat16), [((64, 64), bfloat16)]),
    "Look-up, uint8": Kernel(lambda x: iron.constant(np.arange(256, dtype=np.uint8)[::-1])[x], BYTES, [BYTES]),
    "Look-up, float32": Kernel(lambda x: iron.constant(np.arange(256, dtype=np.float32))[x], SINGLE, [BYTES]),
    "int4 to int8": Kernel(lambda x: x.view(iron.int4), ((2 * N,), np.int8), [BYTES]),
    "int4 to bfloat16": Kernel(lambda x: x.view(iron.int4), ((2 * N,), bfloat16), [BYTES]),
}


def one_core(kernel: Kernel, device: str) -> Design:
    with Design("kernel", device=device) as design:
        sources: list[Any] = [ObjectFifo(f"in{n}", *spec, depth=1) for n, spec in enumerate(kernel.operands)]
        sink: Any = ObjectFifo("out", *kernel.result, depth=1)

        @core
        def compute() -> None:
            with sink.produce() as y:
                y[:] = kernel.function(*(source.acquire(1)[0] for source in sources))
            for source in sources:
                source.release(1)

        with runtime_sequence():
            for source, spec in zip(sources, kernel.operands, strict=True):
                source.fill(design.input(source.name, *spec))
            sink.drain(design.output("out", *kernel.result))
    return design


def cycles(kernel: Kernel, device: str) -> int:
    """With calls, locks and bank conflicts."""
    (time,) = iron.compile(one_core(kernel, device)).profile().cores
    return time.cycles


def main(wanted: str = "") -> None:
    print(f"{'Cycles for each element':40} {'npu1':>6} {'npu2':>6}")
    for name, kernel in KERNELS.items():
        if wanted in name:
            print(f"{name:40}", *(f"{cycles(kernel, device) / kernel.elements:6.2f}" for device in ("npu1", "npu2")))


if __name__ == "__main__":
    main(*sys.argv[1:])
