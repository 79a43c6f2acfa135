"""What images and signals are made of: interleaving, reversal, look-ups, nibbles and arithmetic on loop variables."""

import os

import numpy as np
import pytest
from emitted import assert_only_listed_forms
from kernels import (
    DEVICES,
    assert_same,
    assigning,
    design_of,
    random_interleaving,
    random_rearrangement,
    sample,
    scalar_statements,
)

import iron
from iron import bfloat16
from iron.device.isa import instruction_set
from iron.emit.machine_code import linked_programs

SEEDS = int(os.environ.get("IRON_KERNEL_SEEDS", "8"))
TABLE = sample(np.random.default_rng(0), (256, 3), np.int16)
ORDER = np.random.default_rng(0).permutation(96)


def table_like(x, values):
    return values if isinstance(x, np.ndarray) else iron.constant(values)


def nibbles(x):
    if isinstance(x, np.ndarray):
        return np.stack([x << 4 >> 4, x >> 4], -1).reshape(-1)
    return x.view(iron.int4 if x.dtype is np.int8 else iron.uint4)


# Each function works on arrays and on tiles.
CASES = {
    "planes from RGB": (lambda x: x.T, (80, 3), np.uint8),
    "RGB from planes": (lambda x: np.stack([x[2], x[1], x[0]], -1), (3, 80), np.uint8),
    "a sum over channels": (lambda x: (x * np.array([77, 150, 29], np.int32)).sum(1, np.int32), (64, 3), np.uint8),
    "a decimating filter": (lambda x: sum(x[k : k + 256 : 4] * (k + 1) for k in range(9)), (264,), np.int16),
    "reversal": (lambda x: x[::-1], (100,), np.float32),
    "a transpose": (lambda x: x.T, (36, 20), np.int16),
    "a constant table": (lambda x: table_like(x, TABLE[:, 0].astype(np.uint8))[x], (100,), np.uint8),
    "a palette": (lambda x: table_like(x, TABLE)[x], (32,), np.uint8),
    "a table from the host": (lambda x: x[x.view(np.int32) & 31], (44,), np.float32),
    "a permutation": (lambda x: x[:, ORDER], (2, 96), np.int16),
    "signed nibbles": (lambda x: nibbles(x).astype(np.int16).astype(bfloat16), (72,), np.int8),
    "unsigned nibbles": (nibbles, (72,), np.uint8),
    "bytes as words": (lambda x: x.view(np.int32), (200,), np.int8),
    "words as bytes": (lambda x: x.view(np.int8), (50,), np.int32),
    "maxima with NaNs": (lambda x: np.stack([x.max(1), x.min(1)]), (32, 6), bfloat16),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_the_machine_code_is_vector_code_with_numpys_result(name, device):
    function, shape, dtype = CASES[name]
    x = sample(np.random.default_rng(1), shape, dtype)
    with np.errstate(all="ignore"):
        expected = function(x)
    design = design_of(assigning(function), (expected.shape, expected.dtype), (shape, dtype), device=device)
    program = iron.compile(design)
    assert "not vectorised" not in program.explain()
    for backend in ("sim", "vliw"):
        assert_same(program.run(x0=x[None], backend=backend)["y"][0], expected)
    (code,) = linked_programs(program.design, program.lowered.cores).values()
    assert_only_listed_forms(instruction_set(design.graph().device.generation.architecture), code)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("generate", [random_interleaving, random_rearrangement])
def test_random_cores_agree_with_the_simulator(generate, seed):
    design, inputs = generate(seed, DEVICES[seed % 2])
    program = iron.compile(design)
    assert_same(program.run(**inputs, backend="vliw")["y"], program.run(**inputs)["y"])


def test_a_loop_over_pixels_that_uses_its_variable_is_one_statement():
    def body(y, x):
        for i in iron.range(64):
            y[i, 0] = x[i] + i % 3
            y[i, 1] = x[63 - i] * i

    design, x, i = (
        design_of(body, ((64, 2), np.int32), ((64,), np.int32)),
        np.arange(64, dtype=np.int32) * 7,
        np.arange(64),
    )
    assert scalar_statements(design) == []
    result = iron.compile(design).run(x0=x[None], backend="vliw")["y"][0]
    np.testing.assert_array_equal(result, np.stack([x + i % 3, x[::-1] * i], 1))


@pytest.mark.parametrize("backend", ["sim", "vliw"])
@pytest.mark.parametrize("index", [-1, 100])
def test_an_index_outside_its_table_stops_the_core(index, backend):
    spec, x = ((64,), np.int16), np.zeros((1, 64), np.int16)
    with pytest.warns(iron.UncheckedWarning):
        program = iron.compile(design_of(assigning(lambda x: iron.constant(TABLE[:100, 0])[x]), spec, spec))
    x[0, 41] = index
    with pytest.raises(iron.SimulationError, match="out of bounds"):
        program.run(x0=x, backend=backend)


def _histogram(y, x):
    y[:] = 0
    for _ in iron.range(100):
        for i in iron.range(256):
            y[x[i]] += 1


def _awkward_product(y, x):
    for _ in iron.range(3000):
        y[:35].reshape(5, 7)[...] = iron.matmul(x[:120].reshape(5, 24), x[:168].reshape(24, 7))


@pytest.mark.parametrize(
    ("body", "line", "remark"),
    [
        (_histogram, 3, "not vectorised: an index comes from data"),
        (
            _awkward_product,
            2,
            "misses the matrix unit: it takes multiples of 8 x 8 x 8, and this product is 5 x 24 x 7",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::iron.UncheckedWarning")
def test_a_slow_statement_is_named_by_explain_and_by_the_profile(body, line, remark):
    def written(y, x):
        y[:] = 0
        body(y, x)

    program = iron.compile(design_of(written, ((256,), np.int32), ((256,), np.uint8), objects=4))
    expected = f"test_rearranging.py:{body.__code__.co_firstlineno + line}: {remark}"
    assert expected in program.explain() and expected in program.profile().bottleneck
