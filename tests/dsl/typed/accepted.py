# mypy: disallow-any-expr
"""What mypy infers for the public API. No value here may hold an Any."""

from typing import assert_type

import numpy as np

import iron
from iron import Design, Index, ObjectFifo, Parameter, Tensor, Tile, Transfer, bfloat16, core, runtime_sequence
from iron.library import Stream, convolve, kernels, linear

Scalar = tuple[()]
Vector = tuple[int]
Matrix = tuple[int, int]


def tiles(x: Tile[np.int16, Matrix], h: Tile[bfloat16, Matrix], v: Tile[bfloat16, Vector], i: Index) -> None:
    assert_type(1 - x * 2 + x, Tile[np.int16, Matrix])
    assert_type(-abs(x.T >> 1) & x[0, 0], Tile[np.int16, Matrix])
    assert_type(h * 0.5 / h.max(1, keepdims=True), Tile[bfloat16, Matrix])
    assert_type(h + v, Tile[bfloat16, Matrix])
    assert_type(x + h, Tile)
    assert_type((x + h) * (x + h), Tile)
    assert_type(x[i], Tile[np.int16, Vector])
    assert_type(x[:, i], Tile[np.int16, Vector])
    assert_type(x[i : i + 4], Tile[np.int16, Matrix])
    assert_type(x.reshape(-1), Tile[np.int16, Vector])
    assert_type(v.broadcast_to(h.shape), Tile[bfloat16, Matrix])
    assert_type(x.astype(np.float32), Tile[np.float32, Matrix])
    assert_type(x.view(np.int32), Tile[np.int32, Matrix])
    assert_type(x.sum(dtype=np.int32), Tile[np.int32, Scalar])
    assert_type(h.mean(1, keepdims=True), Tile[np.float32, Matrix])
    assert_type((x > 0) & (x != x.T), Tile[np.bool_, Matrix])
    assert_type(iron.where(x > 0, x, 0), Tile[np.int16, Matrix])
    assert_type(iron.maximum(0, iron.minimum(x, 7)), Tile[np.int16, Matrix])
    assert_type(iron.exp(iron.rsqrt(iron.clip(h, 1, 2))), Tile[bfloat16, Matrix])
    assert_type(iron.saturate(iron.round_shift(x, 4), np.int8), Tile[np.int8, Matrix])
    assert_type(iron.concatenate([x, x], 1), Tile[np.int16, Matrix])
    assert_type(iron.stack([v, v]), Tile[bfloat16, Matrix])
    assert_type(iron.matmul(x, x), Tile[np.int32, Matrix])
    assert_type(iron.matmul(h, h), Tile[np.float32, Matrix])
    assert_type(iron.matmul(x, x, acc=x), Tile[np.int16, Matrix])
    assert_type(iron.minimum(i * 2 + 1, 8) // 2, Index)
    assert_type(i.astype(np.int8), Tile[np.int8, Scalar])
    assert_type(kernels.layer_norm(kernels.gelu(h), v, v), Tile[bfloat16, Matrix])


def promotion(b: Tile[np.uint8, Vector], x: Tile[np.int16, Matrix], f: Tile[np.float32, Vector], i: Index) -> None:
    assert_type(b.astype(np.int16) + b, Tile[np.int16, Vector])
    assert_type(b * x, Tile[np.int16, Matrix])
    assert_type(b[0] - f, Tile[np.float32, Vector])
    assert_type(f * f.astype(bfloat16) + x, Tile[np.float32, Matrix])
    assert_type(x * (x > 0), Tile[np.int16, Matrix])
    assert_type(f * np.float32(2) + i, Tile[np.float32, Vector])
    assert_type(i * x, Tile[np.int16, Matrix])
    assert_type(abs(~i) ** 2 // (i + 1) & 1 << i, Index)
    assert_type(i * 0.5, Tile[np.float32, Scalar])
    assert_type(sum((x[k:] * k for k in range(3)), start=x), Tile[np.int16, Matrix])
    x += b
    x **= 2


def ranks(x: Tile[np.int16, Matrix], f: Tile[np.float32, tuple[int, int, int]], i: Index) -> None:
    assert_type(x.max(axis=1), Tile[np.int16, Vector])
    assert_type(x.sum(), Tile[np.int64, Scalar])
    assert_type(x.sum(0, dtype=np.int32), Tile[np.int32, Vector])
    assert_type(f.sum(axis=1), Tile[np.float32, Matrix])
    assert_type(x.argmax(1), Tile[np.int64, Vector])
    assert_type((x > 0).any(), Tile[np.bool_, Scalar])
    assert_type(f.cumsum(1), Tile[np.float32, tuple[int, int, int]])
    assert_type(f[i, 0], Tile[np.float32, Vector])
    assert_type(f[0][:, None], Tile[np.float32, tuple[int, int, int]])
    assert_type(x[...], Tile[np.int16, Matrix])
    assert_type(list(x), list[Tile[np.int16, Vector]])
    assert_type(x[0][x], Tile[np.int16, Matrix])
    assert_type(x.view(iron.int4), Tile[np.int8, Matrix])
    assert_type(iron.matmul(x, x[0]), Tile[np.int32, Vector])
    assert_type(f[0] @ f[1], Tile[np.float32, Matrix])
    assert_type(iron.sin(iron.floor(f)), Tile[np.float32, tuple[int, int, int]])
    assert_type(iron.where(x > 0, x[0, 0], x), Tile[np.int16, Matrix])


def structure(n: int) -> Design:
    with Design("typed") as design:
        gain = assert_type(Parameter("gain", np.int16), Parameter[np.int16])
        xs = assert_type(ObjectFifo("xs", (n, n), bfloat16), ObjectFifo[bfloat16, Matrix])
        assert_type(xs.forward().split(2), list[ObjectFifo[bfloat16, Matrix]])
        source = assert_type(design.input("source", (n, n), bfloat16), Tensor[bfloat16, Matrix])

        @core
        def work() -> None:
            assert_type(gain.read(), Tile[np.int16, Scalar])
            assert_type(iron.local((n,), np.int32), Tile[np.int32, Vector])
            assert_type(xs.acquire(2), list[Tile[bfloat16, Matrix]])
            for i in iron.range(n):
                with xs.consume() as x, iron.when(i > 0):
                    assert_type(x, Tile[bfloat16, Matrix])

        assert_type(work, iron.Core)
        with runtime_sequence():
            assert_type(source[0], Tensor[bfloat16, Vector])
            assert_type(xs.fill(source.T.tiles((2, 2))[gain]), Transfer)
    program = assert_type(iron.compile(design), iron.Program)
    assert_type(program.control_code, bytes)
    assert_type(program.mlir, str)
    assert_type(program.benchmark().steady, float)
    return design


def total(x: Tile[bfloat16, Matrix]) -> Tile[np.float32, Vector]:
    return x.sum(1, dtype=np.float32).reshape(-1)


def streams(x: Tensor[bfloat16, Matrix], w: Tensor[bfloat16, tuple[int, int, int, int]], n: int) -> Design:
    rows = assert_type(Stream.load(x, (n, n)), Stream[bfloat16, Matrix])
    assert_type(rows.map(total), Stream[np.float32, Vector])
    assert_type(rows.map(kernels.softmax), Stream[bfloat16, Matrix])
    assert_type(linear(rows, x), Stream[bfloat16, Matrix])
    assert_type(linear(rows, x, out_dtype=np.float32), Stream[np.float32, Matrix])
    assert_type(convolve(rows, Stream.whole(w), out_dtype=np.float32), Stream[np.float32, Matrix])
    return iron.library.matmul(n, n, n, dtype=bfloat16, out_dtype=np.float32)
