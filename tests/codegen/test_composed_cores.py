"""Cores that combine many features give what the same source gives on NumPy arrays."""

import os

import numpy as np
import pytest
from kernels import DEVICES, assert_same
from random_bodies import OBJECTS, Body, random_body

import iron

SEEDS = int(os.environ.get("IRON_KERNEL_SEEDS", "12"))
pytestmark = pytest.mark.filterwarnings("ignore::iron.UncheckedWarning")


def assert_agrees_with_numpy(body, device):
    program, expected = iron.compile(body.design(device)), body.expected()
    for backend in ("sim", "vliw"):
        assert_same(program.run(backend=backend, **body.inputs())["y"], expected)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_bodies(seed):
    assert_agrees_with_numpy(random_body(seed), DEVICES[seed % 2])


# Each has its lines, and the shapes and types of y, x0 and x1.
CASES = {
    "the lanes past the tail of a look-up stay in its table": (
        ["i = iron.local((64,), uint16, 60_000)", "i[:36] = x0 & 3", "y[:] = x1[i[:36]]"],
        [((36,), np.int32), ((36,), np.uint16), ((4,), np.int32)],
    ),
    "an element that is read before a loop is not a running sum": (
        [
            "y[:] = 3",
            "for i in iron.range(8):",
            "    before = y[i]",
            "    for j in iron.range(40):",
            "        y[i] = before + x0[i, j]",
        ],
        [((8,), np.int32), ((8, 40), np.int32), ((4,), np.int32)],
    ),
    "pixels are picked by row and column, and set through a mask": (
        ["y[:] = x0[x1 & 7, (x1 >> 3) % 20]", "y[y < 0] = 0"],
        [((6, 10), np.int16), ((8, 20), np.int16), ((6, 10), np.uint8)],
    ),
}


@pytest.mark.parametrize("backend", ["sim", "vliw"])
def test_a_column_past_its_row_stops_the_core_though_the_next_row_follows(backend):
    body = Body.of(["y[:] = x0[x1 & 0, x1]"], [((16,), np.int16), ((8, 20), np.int16), ((16,), np.uint8)])
    inputs = body.inputs() | {"x1": np.full((OBJECTS, 16), 20, np.uint8)}
    with pytest.raises(iron.SimulationError, match="out of bounds"):
        iron.compile(body.design("npu2")).run(backend=backend, **inputs)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_cases_that_are_easily_got_wrong(name, device):
    assert_agrees_with_numpy(Body.of(*CASES[name]), device)
