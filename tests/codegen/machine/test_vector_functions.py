"""Generated machine code, run on the interpreter, against NumPy."""

import os

import numpy as np
import pytest
from core_programs import FAST, STYLES, run_function
from kernels import assigning, design_of, random_design
from vector_statements import check_statements

import iron
from iron import bfloat16
from iron.codegen.machine.core import Style
from iron.codegen.vector import evaluate

SEEDS = int(os.environ.get("IRON_AIE2_SEEDS", "0"))
QUICK_SEEDS = (0, 1, 2, 3, 4, 8, 9, 162)


@pytest.fixture
def routines(generation, monkeypatch):
    """Has the vectoriser's checks run machine code, in every style the first time. Collects the routines."""
    seen = {}

    def run(function, pointers, scalars):
        styles = (FAST,) if function in seen else STYLES
        runs = {style: run_function(function, pointers, scalars, generation, style) for style in styles}
        # The caller compares this with NumPy's result, and knows whether there are NaNs in it, whose bits may differ.
        pointers[0][0][:] = runs[FAST][0][0]
        for style, (memories, routine) in runs.items():
            for memory, (expected, _) in zip(memories, pointers, strict=True):
                np.testing.assert_array_equal(memory, expected, str(style))
            if style == Style(interleave=False):
                assert runs[FAST][1].cycles <= routine.cycles
        seen[function] = runs[FAST][1]

    monkeypatch.setattr(evaluate, "run", run)
    return seen


@pytest.fixture
def routine_for(routines, generation):
    def last_routine(body, *specs):
        check_statements(design_of(body, *specs, device=generation.name))
        return list(routines.values())[-1]

    return last_routine


@pytest.mark.parametrize("seed", range(SEEDS) or QUICK_SEEDS)
def test_random_statements(seed, generation, routines):
    check_statements(*random_design(seed, generation.name))
    assert routines


@pytest.mark.parametrize("length", [4, 32, 33, 64, 96, 128, 160, 200, 256, 320])
def test_short_loops_have_no_more_stages_than_trips(length, routine_for):
    spec = ((length + length % 2,), np.int16)
    routine = routine_for(assigning(lambda a, b: (a * b + 3) >> 2), spec, spec, spec)
    assert all(loop.stages <= loop.trips for loop in routine.loops)


@pytest.mark.parametrize(("narrow", "wide"), [(np.int8, np.int32), (np.int16, np.int32), (bfloat16, np.float32)])
@pytest.mark.parametrize(("m", "k", "n"), [(16, 32, 64), (16, 64, 64)])
def test_a_product_is_bound_by_its_multiplies_and_spills_nothing(narrow, wide, m, k, n, generation, routine_for):
    def body(c, a, b):
        c[:] = 1
        c[:] = iron.matmul(a, b, acc=c)

    routine = routine_for(body, ((m, n), wide), ((m, k), narrow), ((k, n), narrow))
    (loop,) = routine.loops
    assert loop.multiplies == loop.bound or k < 64
    assert routine.stack == 0


@pytest.mark.parametrize(("narrow", "wide", "k"), [(np.int8, np.int32, 128), (bfloat16, np.float32, 128)])
@pytest.mark.parametrize("accumulates", [False, True])
def test_a_whole_product_multiplies_in_nearly_all_its_cycles(narrow, wide, k, accumulates, routine_for):
    def body(c, a, b):
        c[:] = 1
        c[:] = iron.matmul(a, b, acc=c if accumulates else None)

    rows = 32 // np.dtype(narrow).itemsize
    routine = routine_for(body, ((rows, 64), wide), ((rows, k), narrow), ((k, 64), narrow))
    assert sum(loop.multiplies * loop.trips * loop.entries for loop in routine.loops) >= 0.88 * routine.cycles


def test_conversions_ride_on_loads_and_stores(routine_for):
    spec = ((256,), bfloat16)
    routine = routine_for(assigning(lambda a, b: a + b), spec, spec, spec)
    (loop,) = routine.loops
    used = {text.split()[0] for bundle in routine.kernel(loop) for text in bundle}
    assert {name for name in used if "nop" not in name} == {"vlda.conv.fp32.bf16", "vadd.f", "vst.conv.bf16.fp32"}


def test_more_constants_than_registers(routine_for):
    def chain(x):
        for n in range(1, 41):
            x = iron.maximum(x + 100 * n, -n) if n % 2 else x ^ (7 * n)
        return x

    spec = ((128,), np.int16)
    (loop,) = routine_for(assigning(chain), spec, spec).loops
    assert loop.ii < 1.5 * loop.bound


def test_more_live_values_than_registers(routine_for):
    def body(y, x):
        rows = [x[n] + n for n in range(15)]
        y[:] = sum(rows) & sum(iron.minimum(row, rows[0]) for row in reversed(rows))

    assert routine_for(body, ((96,), np.int16), ((15, 96), np.int16)).cycles
