"""FIFOs at unrelated rates: idle cores lend their channels, and the host sends packets."""

import operator

import numpy as np
import pytest
from crowded_cores import crowded_cores
from peer import assert_conforms, needs_aiecc
from support import I32, refused

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence
from iron.library import Stream, map_streams

GROUPS, GROUP = 19, 17


def three_rates(device, cores, linked=True):
    """A bias for the launch, a gain for each group, and rows. Every core takes them all."""
    with Design("three rates", device=device) as design:
        groups = Parameter("groups", I32, bounds=(1, GROUPS)) if linked else GROUPS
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
    for groups in (GROUPS, 1, 3):
        assert_scales(program, 2, backend, groups=groups)


def test_without_idle_cores_the_refusal_is_in_the_users_names():
    with refused("core 'scale' would need 3 input DMA channels of 2", "'gains.forwarded'", "leave cores idle"):
        iron.compile(three_rates("npu1_1col", cores=4))


def five_lengths():
    """Five inputs for two channels of the host. Their lengths keep no ratio, and one is given at launch."""
    with Design("five lengths", device="npu2_1col") as design:
        counts = (1, 17, 100, 41, Parameter("count", I32, bounds=(1, 50)))
        streams = [Stream.load(design.input(f"x{i}", (100, 4), I32)[:n], (4,)) for i, n in enumerate(counts)]
        sums = [stream.fold(operator.add, np.zeros(4, I32)) for stream in streams[1:4]]
        total = ObjectFifo("total", (4,), I32)

        @core
        def last():
            with streams[0].consume() as first, total.produce() as y:
                y[:] = first
                for _ in iron.range(counts[-1]):
                    with streams[-1].consume() as x:
                        y += x

        Stream.join([*sums, Stream(total, 1)]).store(design.output("y", (4, 4), I32))
    return iron.compile(design)


def test_the_host_sends_packets_where_the_shims_lack_channels():
    program = five_lengths()
    assert any(bundle.paced_by_host for bundle in program.design.graph.bundles)
    for count, backend in ((50, "vliw"), (23, "sim")):
        given = program.sequence().sample_arguments(count, {"count": count})
        sums = [given[f"x{i}"][:n].sum(0, I32) for i, n in enumerate((1, 17, 100, 41, count))]
        np.testing.assert_array_equal(program.run(**given, backend=backend)["y"], [*sums[1:4], sums[0] + sums[4]])
    assert program.profile().seconds > 0


def test_broadcasts_from_the_host_and_a_join_of_all_results_need_no_idle_core():
    assert_scales(iron.compile(three_rates("npu1", cores=16, linked=False)), 16, "sim")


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


def test_a_core_with_more_fifos_than_locks_borrows_them_too():
    with Design("ten inputs") as design:
        rows = Parameter("rows", I32, bounds=(1, 3))
        streams = [Stream.load(x[:rows], (4,)) for x in design.input("x", (10, 3, 4), I32)]
        map_streams(lambda *objects: sum(objects), streams).store(design.output("y", (3, 4), I32)[:rows])
    x = np.arange(120, dtype=I32).reshape(10, 3, 4)
    np.testing.assert_array_equal(iron.compile(design).run(x=x, rows=2)["y"][:2], x.sum(0)[:2])


@pytest.mark.parametrize("seed", [4, 12, 20, 468])
def test_random_crowded_cores_see_their_objects_in_order(seed):
    case = crowded_cores(seed, "npu1")
    with iron.compile(case.design).load(seed=seed) as session:
        for _ in range(2):
            np.testing.assert_equal(session.run(**case.inputs), case.expected)


@needs_aiecc
@pytest.mark.parametrize("make", [lambda: iron.compile(three_rates("npu1", cores=2)), five_lengths])
def test_aiecc_derives_the_same_binaries(make, tmp_path):
    assert_conforms(make(), tmp_path)
