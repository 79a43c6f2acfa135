"""Idle cores lend their channels to a core whose FIFOs move at unrelated rates."""

import numpy as np
import pytest
from peer import assert_conforms, needs_aiecc
from support import I32, refused

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence

GROUPS, GROUP = 19, 17


def three_rates(device, cores, linked=True):
    """A bias for the launch, a gain for each group, and rows. Every core takes them all."""
    with Design("three rates", device=device) as design:
        groups = Parameter("groups", I32, bounds=(0, GROUPS)) if linked else GROUPS
        inputs = [ObjectFifo(name, (8,), I32) for name in ("bias", "gains", "rows")]
        biases, gains, rows = [fifo.forward() if linked else fifo for fifo in inputs]
        results = [ObjectFifo(f"y{number}", (8,), I32) for number in range(cores)]
        for number, fifo in enumerate(results):

            @core  # here
            def scale():
                with biases.consume() as bias:
                    for _ in iron.range(groups):
                        with gains.consume() as gain:
                            for _ in iron.range(GROUP):
                                with rows.consume() as x, fifo.produce() as y:
                                    y[:] = x * gain + bias + number

        with runtime_sequence():
            inputs[0].fill(design.input("bias", (8,), I32))
            inputs[1].fill(design.input("gains", (GROUPS, 8), I32)[:groups])
            inputs[2].fill(design.input("rows", (GROUPS, GROUP, 8), I32)[:groups])
            ObjectFifo.join(results).drain(design.output("y", (GROUPS, GROUP, cores, 8), I32)[:groups])
    return design


def assert_scales(program, cores, backend, **parameters):
    given, groups = program.sequence().sample_arguments(0, parameters), parameters.get("groups", GROUPS)
    scaled = given["rows"] * given["gains"][:, None] + given["bias"]
    expected = np.stack([scaled + number for number in range(cores)], 2)
    np.testing.assert_array_equal(program.run(**given, backend=backend)["y"][:groups], expected[:groups])


@pytest.mark.parametrize(("device", "backend"), [("npu1", "vliw"), ("npu2_1col", "sim")])
def test_inputs_from_links_at_run_time_rates_are_relayed(device, backend):
    program = iron.compile(three_rates(device, cores=2))
    assert "scale.relay" in program.report
    for groups in (GROUPS, 0, 3):
        assert_scales(program, 2, backend, groups=groups)


def test_broadcasts_from_the_host_need_no_idle_core():
    assert_scales(iron.compile(three_rates("npu1_1col", cores=4, linked=False)), 4, "sim")


def test_without_idle_cores_the_refusal_is_in_the_users_names():
    with refused("core 'scale' would need 3 input DMA channels of 2", "'gains.forwarded'", "leave cores idle"):
        iron.compile(three_rates("npu1_1col", cores=4))


def test_windows_and_outputs_are_relayed():
    with Design("windows") as design:
        inputs = [ObjectFifo(name, (4,), I32) for name in "abc"]
        outputs = [ObjectFifo(name, (4,), I32) for name in "xyz"]
        counts = dict(zip((fifo.forward() for fifo in inputs), (5, 83, 101), strict=True))

        @core
        def differences():
            for (source, count), sink in zip(counts.items(), outputs, strict=True):
                for _ in iron.range(count - 1):
                    old, new = source.acquire(2)
                    with sink.produce() as y:
                        y[:] = new - old
                    source.release(1)
                source.release(1)

        with runtime_sequence():
            for source, sink, count in zip(inputs, outputs, counts.values(), strict=True):
                source.fill(design.input(source.name, (count, 4), I32))
                sink.forward().drain(design.output(sink.name, (count - 1, 4), I32))
    program = iron.compile(design)
    given = program.sequence().sample_arguments(0, {})
    results = program.load(seed=1).run(**given)
    for source, sink in zip("abc", "xyz", strict=True):
        np.testing.assert_array_equal(results[sink], np.diff(given[source], axis=0))


@needs_aiecc
def test_aiecc_derives_the_same_binaries(tmp_path):
    assert_conforms(iron.compile(three_rates("npu2", cores=2)), tmp_path)
