"""Mistakes that mypy must find: one on each marked line, and none elsewhere."""

import numpy as np

import iron
from iron import Design, ObjectFifo, Tile, bfloat16
from iron.library import Stream, kernels, linear

Matrix = tuple[int, int]


def stage(xs: ObjectFifo[np.int16, Matrix]) -> None: ...


def double(x: Tile[bfloat16, Matrix]) -> Tile[bfloat16, Matrix]:
    return x * 2


def widened(x: Tile[bfloat16, Matrix]) -> Tile[bfloat16, Matrix]:
    return iron.matmul(x, x)  # wrong dtype


def mistakes(design: Design) -> None:
    stage(ObjectFifo("right", (8, 8), np.int16))
    stage(ObjectFifo("a", (8, 8), np.int32))  # wrong dtype
    stage(ObjectFifo("b", (8, 8), bfloat16))  # wrong dtype
    stage(ObjectFifo("c", (64,), np.int16))  # wrong rank
    xs = ObjectFifo("xs", (8, 8), bfloat16)
    with xs.consume() as x:
        double(x)
        double(x.astype(np.float32))  # wrong dtype
        double(x[0])  # wrong rank
        kernels.rms_norm(x, x)  # wrong rank
    floats, halves = design.input("f", (8, 8), np.float32), design.input("h", (8, 8), bfloat16)
    xs.fill(halves)
    xs.fill(floats)  # wrong dtype
    rows = Stream.load(halves, (4, 8))
    linear(rows.map(double), halves)
    linear(rows, floats)  # wrong dtype
    linear(rows, halves[0])  # wrong rank
    Stream.load(floats, (4, 8)).map(double)  # wrong dtype
    Stream.load(halves, (8,)).map(double)  # wrong rank
    rows.store(floats)  # wrong dtype
    rows.map(lambda x: x.astype(np.int8)).store(halves)  # wrong dtype
