"""The profile reads each core's cycles from its code. Running that code on the instruction simulator must agree."""

from pathlib import Path

import numpy as np
import pytest
from random_designs import random_design
from support import host

import iron
from iron import Design, ObjectFifo, core
from iron.ir import limits
from iron.ir.diagnostics import FitError
from iron.library import Example

SCRIPTS = sorted((Path(__file__).parents[2] / "programming_examples").glob("*.py"))


def assert_agrees_with_replay(program, arguments, tolerance):
    graph = program.design.graph
    parameters = {name: value for name, value in arguments.items() if name in graph.parameters}
    buffers = program.arguments.pack(arguments)
    counted = iron.sim.replay(program.xclbin, program.sequence().control_code_for(**parameters), buffers).cycles
    profile = program.profile(**parameters)
    assert {core.tile: core.cycles for core in profile.cores} == pytest.approx(counted, rel=tolerance)
    shares = {core.tile: core.busy * profile.estimate.record.cycles for core in profile.cores}
    assert shares == pytest.approx(counted, rel=tolerance)
    return profile


@pytest.mark.parametrize("device", ["npu1", "npu2"])
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_gallery_cores_are_busy_for_the_cycles_that_replay_counts(script, device):
    example = Example.load(script)
    design = example.design(device=device)
    program = iron.compile(design)
    if program.kernels == "peano":
        assert {core.basis for core in program.profile().cores} == {"machine code, peak rates"}
    else:
        assert_agrees_with_replay(program, example.arguments(design), tolerance=0.03)


@pytest.mark.parametrize("seed", range(12))
def test_so_are_those_of_random_designs(seed):
    case = random_design(seed)
    try:
        program = iron.compile(case.design, loop_cores=seed % 3 > 0)
    except FitError:
        pytest.skip("this design does not fit")
    assert_agrees_with_replay(program, case.inputs, tolerance=0.03)


def test_a_loop_too_irregular_to_follow_is_timed_by_its_middle_trip(monkeypatch):
    with Design("triangle", device="npu1") as design:
        ys = ObjectFifo("ys", (64,), np.int32)

        @core
        def add():
            with ys.produce() as y:
                y[:] = 0
                for i in iron.range(301):
                    for _ in iron.range(i):
                        y[:] = y + 1

        host(design, drains={ys: 1})
    program = iron.compile(design, loop_cores=False)
    assert not assert_agrees_with_replay(program, {}, tolerance=0.002).assumptions
    monkeypatch.setattr(limits, "STATEMENTS", 50)
    (assumption,) = assert_agrees_with_replay(program, {}, tolerance=0.01).assumptions
    assert "timed by its middle trip" in assumption


def adding(addresses):
    """Two tables at pinned addresses, each of 64 loads, are added 20 times."""
    with Design("adding", device="npu1") as design:
        ys = ObjectFifo("ys", (1024,), np.int16, depth=1)

        @core
        def add():
            a, b = (iron.local((1024,), np.int16, persistent=True, address=address) for address in addresses)
            for _ in iron.range(20):
                with ys.produce() as y:
                    y[:] = a + b

        host(design, drains={ys: 20})
    return iron.compile(design)


def test_buffers_in_one_bank_cost_what_they_cost_the_simulator():
    together, apart = (
        assert_agrees_with_replay(adding(addresses), {}, tolerance=0.01).cores[0]
        for addresses in ((0x8000, 0x9000), (0x8000, 0xC000))
    )
    assert (apart.conflicts, together.conflicts) == (0, 20 * 64) and together.cycles > 1.3 * apart.cycles
