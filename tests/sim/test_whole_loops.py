"""A loop over single elements gives what Python's own loop gives, whether or not NumPy makes all its trips at once."""

import numpy as np
import pytest

import iron
from iron.ir.kernel import Loop, walk
from iron.sim.whole_loops import whole_body

N = 64


def histogram(x, y, i):
    y[x[i] & 7] += 1


def weighted(x, y, i):
    y[x[i] & 7] = x[N - 1 - i] * 3 + y[x[i] & 7]


def total(x, y, i):
    y[5] += x[i] * x[i] + i


def gathered(x, y, i):
    y[N - 1 - i] = x[x[i] & 63] - x[i * 5 % N] + x[i // 3]


def running(x, y, i):
    y[i] = y[(i + N - 1) % N] + x[i]


def last_wins(x, y, i):
    y[x[i] & 7] = i


def doubling(x, y, i):
    old = y[x[i] & 7]
    y[x[i] & 7] = old + (old ^ x[i])


def twice(x, y, i):
    y[x[i] & 7] += 1
    y[i] += y[3]


@pytest.mark.parametrize(
    ("trip", "at_once"),
    [
        *((trip, True) for trip in (histogram, weighted, total, gathered)),
        *((trip, False) for trip in (running, last_wins, doubling, twice)),
    ],
)
def test_the_result_is_that_of_the_plain_loop(trip, at_once):
    with iron.Design("loop", device="npu1_1col") as design:
        xs, ys = (iron.ObjectFifo(name, (N,), np.int32) for name in ("xs", "ys"))

        @iron.core
        def worker():
            with xs.consume() as x, ys.produce() as y:
                y[:] = 1
                for i in iron.range(N):
                    trip(x, y, i)

        with iron.runtime_sequence():
            xs.fill(design.input("x", (N,), np.int32))
            ys.drain(design.output("y", (N,), np.int32))
    program = iron.compile(design)
    x, expected = np.random.default_rng(0).integers(-(2**31), 2**31, N, np.int32), np.ones(N, np.int32)
    with np.errstate(over="ignore"):
        for i in range(N):
            trip(x, expected, i)
    np.testing.assert_array_equal(program.run(x=x)["y"], expected)
    kernel = program.design.cores["worker"].kernel
    (loop,) = (stmt for stmt in walk(kernel.body) if isinstance(stmt, Loop))
    assert (whole_body(loop, kernel) is not None) == at_once
