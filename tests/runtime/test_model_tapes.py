"""A model's launch that is played from a tape gives what one that is simulated gives."""

import os

import numpy as np
import pytest
from step_designs import first_rows, mapping, random_model

import iron

I32 = np.int32


def is_taped(session):
    return session._array.backend._last.tape is not None


@pytest.mark.parametrize("seed", range(int(os.environ.get("IRON_MODEL_SEEDS", "2"))))
def test_random_models_with_new_data_in_every_launch(seed):
    model, launches = random_model(seed, ["npu1_2col", "npu2_3col"][seed % 2], steps=4, storage=seed % 3 == 1)
    program, rng = iron.compile(model), np.random.default_rng(seed)
    taped, simulated = program.load(), program.load(seed=seed)
    for sequence in ["first"] * 5 + ["second", "first"]:
        inputs = {name: rng.permuted(array) for name, array in launches[sequence][0].items()}
        got, expected = taped.launch(sequence, inputs), simulated.launch(sequence, inputs)
        assert all(np.array_equal(got[name], array) for name, array in expected.items())


def test_a_tape_has_the_values_that_cores_were_given_and_serves_only_those():
    with iron.Design("gains", device="npu1") as design:
        first = design.call(first_rows(), x=design.input("x", (8, 16), I32), rows=4, start=0, gain=5)["y"]
        design.call(mapping(lambda x: x + 1), x=first, y=design.output("y", (4, 16), I32))
        design.call(
            first_rows(), x=design.input("u", (8, 16), I32), y=design.output("v", (4, 16), I32), rows=4, start=0
        )
    session, rng, taped = iron.compile(design).load(), np.random.default_rng(0), []
    for gain in (3, 3, 3, 3, 4, 4, 4, 3):
        x, u = rng.integers(-99, 99, (2, 8, 16), I32)
        outputs = session.run(x=x, u=u, gain=gain)
        assert np.array_equal(outputs["y"], x[:4] * 5 + 1) and np.array_equal(outputs["v"], u[:4] * gain)
        taped.append(is_taped(session))
    assert taped == [False, True, True, True, False, True, True, False]
