"""The timing model: against hand calculation, against running every event, and against published measurements."""

from dataclasses import replace

import matmul_whole_array
import numpy as np
import pytest
from random_designs import random_design
from support import host

import iron
from benchmarks import timing_accuracy as silicon
from benchmarks.timing_effects import pipeline
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence
from iron.device.tiles import NPU1
from iron.ir.diagnostics import FitError
from iron.sim.timing import Costs, estimate
from iron.sim.timing.costs import costs_for
from iron.sim.timing.estimate import EXACT_TURNS

COSTS = Costs.of(NPU1)


def timed(design, skip=True, costs=None, **options):
    program = iron.compile(design, **options)
    return estimate(
        program.lowered, program.lowered.launches["main"].launch, program.control_code, {}, costs, skip=skip
    )


def cycles(design, **options):
    return timed(design, **options).record.cycles


# Skipping periods.


def test_a_matmul_is_timed_from_a_few_of_its_periods():
    design = matmul_whole_array.matmul(2048, 2048, 1024, "npu1")
    quick, slow = timed(design).record, timed(design, skip=False).record
    assert quick.cycles == pytest.approx(slow.cycles, rel=0.005)
    assert len(quick.spans) * 6 < len(slow.spans)


def test_cost_does_not_follow_trip_counts():
    result = timed(pipeline(objects=1 << 22, size=16))
    assert len(result.record.spans) < 3 * 2 * EXACT_TURNS
    assert result.record.cycles == pytest.approx((1 << 12) * cycles(pipeline(objects=1 << 10, size=16)), rel=0.2)


# What the model must show.


def test_a_stream_moves_a_word_a_cycle_and_hands_over_in_one():
    assert cycles(pipeline(objects=40)) - cycles(pipeline(objects=20)) == 20 * (512 + 1)


def test_with_one_buffer_moving_and_computing_take_turns():
    single, double = (iron.compile(pipeline(objects=500, depth=depth, passes=3)).profile() for depth in (1, 2))
    moving, computing = 500 * 512, double.cores[0].busy * double.estimate.record.cycles
    assert single.estimate.record.cycles == pytest.approx(moving + computing, rel=0.06)
    assert double.estimate.record.cycles == pytest.approx(max(moving, computing), rel=0.06)
    assert single.limit == "latency" != double.limit
    assert single.bottleneck.endswith("mostly on data of 'xs', which has one buffer there.")
    assert single.cores[0].busy + single.cores[0].stalled == pytest.approx(1, abs=0.01)


def test_naive_control_code_is_the_limit_where_folded_code_is_not():
    naive, folded = (iron.compile(pipeline(objects=200), optimize=optimize).profile() for optimize in (False, True))
    assert (naive.limit, folded.limit) == ("control code", "stream")
    assert naive.array_seconds == pytest.approx(400 * 3e-6, rel=0.15)
    assert naive.seconds > 5 * folded.seconds


def test_cores_that_stop_are_loaded_in_every_launch():
    design = iron.library.matmul(128, 128, 128, dtype=np.int16, out_dtype=np.int32, tile=(32, 32, 32), device="npu1")
    stopping, resident = (iron.compile(design, loop_cores=loops).profile() for loops in (False, True))
    assert stopping.seconds == pytest.approx(resident.seconds + resident.loading_seconds, rel=0.01)
    assert stopping.limit == "loading" != resident.limit
    program_bytes = sum(core.code.size for core in resident.estimate.lowered.cores.values())
    assert resident.loading_seconds > program_bytes / 4 * 12.5e-9 > 0


def test_heavy_arithmetic_is_the_limit():
    profile = iron.compile(pipeline(objects=200, passes=40)).profile()
    assert profile.limit == "compute" and profile.cores[0].busy > 0.95
    assert profile.roofline.operations == 200 * 40 * 1024


@pytest.mark.parametrize(("width", "lanes", "excess"), [(64, 1, 1), (16, 1, 4), (16, 2, 2), (16, 4, 1)])
def test_short_runs_cost_more_unless_channels_read_side_by_side(width, lanes, excess):
    with Design("strips") as design:
        source = design.input("source", (64, 512), np.int32)
        for lane in range(lanes):
            strip = ObjectFifo(f"strip{lane}", (64, width), np.int32)
            with runtime_sequence():
                strip.fill(source[:, lane * width : (lane + 1) * width])
            host(design, drains={strip.forward(name=f"out{lane}"): 1})
    result = timed(design)
    assert result.charged_bytes == result.host_bytes / 2 * (1 + excess)


# The language.


def test_random_designs_finish_and_move_what_the_control_code_says():
    fitting = 0
    for seed in range(25):
        try:
            program = iron.compile(random_design(seed).design, optimize=bool(seed % 3))
        except FitError:
            continue
        profile, fitting = program.profile(), fitting + 1
        assert profile.roofline.host_bytes == 4 * sum(c.words for c in program.sequence().code.program.channels)
        assert all(0 <= load.share <= 1 for load in profile.loads)
    assert fitting >= 15


def test_branches_and_loops_are_followed_by_their_indices():
    def design(body):
        with Design("steered", device="npu1") as design:
            xs = ObjectFifo("xs", (1024,), np.int16)

            @core
            def work():
                total = iron.local((1024,), np.int16, persistent=True)
                for i in iron.range(12):
                    with xs.consume() as x:
                        body(i, x, total)

            host(design, {xs: 12})
        return iron.compile(design).profile()

    def every_third(i, x, total):
        with iron.when(i % 3 == 0):
            total[:] = total + x

    def triangle(i, x, total):
        for _ in iron.range(i):
            total[:] = total + x

    assert [design(body).roofline.operations for body in (every_third, triangle)] == [4 * 1024, 66 * 1024]


def test_parameters_set_sizes_and_trip_counts():
    with Design("sized", device="npu1") as design:
        count, passes = Parameter("count", np.int32, bounds=(1, 64)), Parameter("passes", np.int32, bounds=(0, 9))
        xs, ys = ObjectFifo("xs", (256,), np.int32), ObjectFifo("ys", (256,), np.int32)

        @core
        def work():
            for _ in iron.range(count.read()):
                with xs.consume() as x, ys.produce() as y:
                    y[:] = x
                    for _ in iron.range(passes.read()):
                        y[:] = y + x

        source, sink = design.input("source", (64, 256), np.int32), design.output("sink", (64, 256), np.int32)
        with runtime_sequence():
            for i in iron.range(count):
                xs.fill(source[i])
                ys.drain(sink[i])
    program = iron.compile(design)
    largest, small = program.profile(), program.profile(count=3, passes=2)
    assert (largest.roofline.operations, largest.roofline.host_bytes) == (64 * 9 * 256, 64 * 2048)
    assert (small.roofline.operations, small.roofline.host_bytes) == (3 * 2 * 256, 3 * 2048)
    assert "count = 64, passes = 9" in str(largest) and not small.assumptions
    with pytest.raises(iron.LaunchError, match="outside its bounds"):
        program.profile(count=65)
    with pytest.raises(iron.LaunchError, match="no input or parameter 'cuont'"):
        program.profile(cuont=1)


def test_each_sequence_has_its_own_profile():
    with Design("two", device="npu1") as design:
        xs, ys = ObjectFifo("xs", (256,), np.int32), ObjectFifo("ys", (256,), np.int32)

        @core
        def work():
            for name, count in (("short", 2), ("long", 50)):
                with iron.when(iron.launched(name)):
                    for _ in iron.range(count):
                        with xs.consume() as x, ys.produce() as y:
                            y[:] = -x

        source, sink = design.input("source", (50, 256), np.int32), design.output("sink", (50, 256), np.int32)
        for name, count in (("short", 2), ("long", 50)):
            with runtime_sequence(name):
                xs.fill(source[:count])
                ys.drain(sink[:count])
    program = iron.compile(design)
    assert [program.sequence(name).profile().roofline.operations for name in ("short", "long")] == [512, 12800]


def test_what_depends_on_data_is_assumed_and_said():
    twice = iron.ExternalKernel("twice", "twice.cc", [iron.In((64,), np.int32), iron.Out((64,), np.int32)])
    with Design("filter", device="npu1") as design:
        xs, ys = ObjectFifo("xs", (64,), np.int32), ObjectFifo("ys", (64,), np.int32)

        @core
        def keep():
            for _ in iron.range(100):
                with xs.consume() as x, iron.when(x[0] > 0), ys.produce() as y:
                    twice(x, y)

        host(design, {xs: 100}, {ys: 10})
    profile = iron.compile(design).profile()
    for words in ("this branch depends on values not known", "external kernel 'twice'", "through 'ys' depends on data"):
        assert words in str(profile)
    assert profile.estimate.record.cycles > 100 * 64


def test_neighbours_pass_objects_faster_than_streams():
    def array_cycles(via):
        with Design("pair", device="npu1") as design:
            between, ys = ObjectFifo("between", (512,), np.int32, via=via), ObjectFifo("ys", (512,), np.int32)

            @core(tile=(0, 3))
            def first():
                for _ in iron.range(200):
                    with between.produce() as y:
                        y[:] = 1

            @core(tile=(0, 2))
            def second():
                with ys.produce() as total:
                    total[:] = 0
                    for _ in iron.range(200):
                        with between.consume() as x:
                            total[:] = total + x

            host(design, drains={ys: 1})
        return cycles(design)

    assert array_cycles(None) < array_cycles("cascade") < array_cycles("dma") / 2


def test_constants_can_be_changed():
    assert cycles(pipeline(objects=200), costs=replace(COSTS, stream=8)) < 0.6 * cycles(pipeline(objects=200))


def test_a_named_machine_changes_the_clock_and_the_dispatch():
    program = iron.compile(pipeline(objects=2000))
    default, desktop = program.profile(), program.profile("ryzen-8700g")
    assert default.array_seconds / desktop.array_seconds == pytest.approx(1800 / 1028, rel=0.02)
    assert desktop.seconds - desktop.array_seconds == pytest.approx(108e-6) and "ryzen-8700g" in desktop.title
    assert program.profile(replace(COSTS, clock=514)).array_seconds > 1.9 * default.array_seconds
    with pytest.raises(iron.LaunchError, match=r"(?s)no npu1 machine named 'strix-halo'.*ryzen-8700g"):
        program.profile("strix-halo")


# Published measurements that no constant was taken from.


def test_a_machine_that_was_fitted_to_its_peak_gives_its_other_rates():
    assert all(abs(row.error) < 0.1 for row in silicon.ignite_rows("", costs_for(NPU1, "ryzen-8700g")))


def test_long_shim_tasks_are_close_to_silicon():
    errors = [abs(row.error) for row in silicon.shim_rows() if "2048 words or more" in row.group]
    assert len(errors) == 8 and np.mean(errors) < 0.15


@pytest.mark.parametrize("case", silicon.TUNED[1:8:2], ids=lambda case: "x".join(map(str, case.tile)))
def test_tuned_matrix_products_are_close_to_silicon(case):
    assert abs(silicon.gemm_row("", case).error) < 0.15
