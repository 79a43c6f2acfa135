"""What a switch writes, and that any designs can follow one another."""

import os
from functools import reduce

import numpy as np
import pytest
from step_designs import mapping, random_model

import iron
from iron import Design
from iron.device.tiles import PROGRAM_BYTES

I32 = np.int32
X = np.arange(64, dtype=I32).reshape(4, 16)
SEEDS = range(int(os.environ.get("IRON_MODEL_SEEDS", "3")))


def in_turn(*designs):
    with Design("in turn", device="npu1") as model:
        x = model.input("x", X.shape, I32)
        for design in designs[:-1]:
            x = model.call(design, x=x)["y"]
        model.call(designs[-1], x=x, y=model.output("y", X.shape, I32))
    return iron.compile(model)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_designs_follow_one_another_in_any_order_of_launches(seed):
    model, launches = random_model(
        seed, ["npu1_2col", "npu2_3col", "npu1", "npu2_1col"][seed % 4], storage=seed % 3 == 2
    )
    with iron.compile(model).load("vliw" if seed % 5 == 1 else "sim", seed=seed if seed % 2 else None) as session:
        for sequence in ("second", "first", "first", "second", "second"):
            inputs, expected = launches[sequence]
            outputs = session.launch(sequence, inputs)
            assert all(np.array_equal(outputs[name], array) for name, array in expected.items())


def test_a_design_that_runs_again_needs_no_switch():
    doubling = mapping(lambda x: x * 2)
    assert [step.switch_seconds for step in in_turn(doubling, doubling, doubling).profile().steps[:1]] == [0]


def test_designs_on_tiles_of_their_own_keep_running():
    left, right = mapping(lambda x: x * 2, tile=(0, 2)), mapping(lambda x: x + 1, tile=(3, 2))
    program = in_turn(left, right, left, right)
    assert program.report.count("no switch") == 4
    assert np.array_equal(program.run(x=X)["y"], X * 4 + 3)


def test_narrow_designs_move_to_columns_of_their_own():
    designs = [mapping(lambda x, n=n: x * n, device="npu1_1col", tile=(0, 2)) for n in (2, 3, 5)]
    program = in_turn(*designs, *designs)
    assert program.report.count("no switch") == 6
    assert np.array_equal(program.run(x=X, backend="vliw")["y"], X * 900)


def test_programs_that_fit_together_are_never_written_again():
    designs = [mapping(lambda x, n=n: x * n + 1, tile=(0, 2)) for n in (3, 5, 7)]
    steps = in_turn(*designs, *designs).profile().steps
    assert {step.program_bytes for step in steps} == {16}


SALTS = (3, 5, 7, 9)


def stir(y, salt):
    """So many statements that four such programs do not fit a core together."""
    for n in range(320):
        y[n % 16] = y[(n + salt) % 16] + n * salt
    return y


@pytest.fixture(scope="module")
def long_designs():
    return [mapping(lambda x, salt=salt: stir(iron.local(x.shape, I32, x), salt), tile=(0, 2)) for salt in SALTS]


def test_programs_that_do_not_fit_together_are_reloaded(long_designs):
    program = in_turn(*long_designs)
    sizes = [core.code.size for part in program.model.setups for core in part.lowered.cores.values()]
    written = sum(step.program_bytes for step in program.profile().steps)
    assert sum(sizes) > PROGRAM_BYTES and sum(sizes) - PROGRAM_BYTES < written < sum(sizes)
    for _ in range(2):
        assert np.array_equal(program.run(x=X, backend="vliw")["y"].T, reduce(stir, SALTS, X.T.copy()))


def test_a_heavy_sequence_puts_the_programs_of_a_light_one_back(long_designs):
    with Design("two", device="npu1") as design:
        x, y = design.input("x", X.shape, I32), design.output("y", X.shape, I32)
        for sequence, designs in (("heavy", long_designs[1:] * 2), ("light", long_designs[:1])):
            with iron.runtime_sequence(sequence):
                for each in designs:
                    design.call(each, x=x, y=y)
    program = iron.compile(design)
    heavy, light = program.sequence("heavy"), program.sequence("light")
    assert heavy.profile().restoring_seconds > 0 and light.profile().steps[0].program_bytes == 0
    for entry, salt in ((light, 3), (heavy, 9), (heavy, 9), (light, 3), (light, 3)):
        assert np.array_equal(entry.run(x=X)["y"].T, stir(X.T.copy(), salt))
