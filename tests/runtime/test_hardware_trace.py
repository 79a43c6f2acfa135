"""`trace=True`, through stand-ins for the driver and the trace units. No figure here is from an NPU."""

import json
import sys
from pathlib import Path

import fake_driver
import numpy as np
import pytest
from hardware_designs import many_arguments, running_sum, two_sequences
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from peer import assert_conforms, derive, needs_aiecc, register_state
from random_designs import random_design

import iron
from iron import Design, ObjectFifo, runtime_sequence
from iron.cli import main
from iron.device import switch, trace
from iron.emit.configuration import configuration_ops
from iron.formats import txn
from iron.ir.diagnostics import FitError
from iron.library import Example
from iron.lowering.fit.tracing import add_trace
from iron.runtime.program import Program
from iron.sim import switches
from iron.sim.machine import Machine

GALLERY = Path(__file__).parents[2] / "programming_examples"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return fake_driver.Driver(tmp_path / "machine", monkeypatch)


def gallery(name, **options):
    return Example.load(GALLERY / f"{name}.py").design(**options)


def four_to_one(device, columns):
    """In each column, four cores' outputs take every wire down into the memory tile."""
    with Design("four_to_one", device=device) as design:
        joined = []
        for column in range(columns):
            parts = [ObjectFifo(f"part{column}_{row}", (16,), np.int32) for row in range(4)]
            for row, part in enumerate(parts):

                @iron.core(name=f"core{column}_{row}", tile=(column, 2 + row))
                def fill():
                    with part.produce() as y:
                        y[:] = 7

            joined.append(ObjectFifo.join(parts, tile=(column, 1)))
        out = design.output("out", (columns, 64), np.int32)
        with runtime_sequence():
            for column, fifo in enumerate(joined):
                fifo.drain(out[column])
    return design


def assert_packets_arrive(design):
    """By the configuration's bytes, each unit reaches one collector, and shares no arbiter with any data."""

    array = Machine(txn.encode(design.graph.device, configuration_ops(design))).array
    taken = {(hop.tile, hop.arbiter) for hop in design.hops}
    for unit in design.trace.units:
        path = switches.trace(array, unit.tile, trace.PORT, unit.packet)
        assert not path.dead_ends and taken.isdisjoint(path.arbiters)
        assert path.sinks in [[(collector.channel, True)] for collector in design.trace.collectors]
    assert len({(unit.packet, unit.tile.row) for unit in design.trace.units}) == len(design.trace.units)


@pytest.mark.parametrize(("device", "name", "first_column"), [("npu1", "NPU Phoenix", 1), ("npu2", "NPU Strix", 0)])
def test_what_the_units_record_stands_beside_the_estimate(driver, device, name, first_column):
    driver.name_file.write_text(name)
    driver.first_column = first_column
    program = iron.compile(gallery("split_join", device=device), trace=1 << 14)
    profile = program.measure()
    launch, *parts = profile.comparisons
    assert len(parts) == len(program.design.cores) + len(program.design.routes) and not profile.measured.gaps
    assert launch.estimated == iron.compile(gallery("split_join", device=device)).profile().estimate.record.cycles
    for row in parts[: len(program.design.cores)]:
        assert row.measured == pytest.approx(row.estimated, rel=0.1), row.name
    for route in program.design.routes:
        fifo = program.design.graph.fifos[route.fifos[0]]
        assert profile.measured.streams[route.source].cycles == profile.launch.counts[fifo.name] * fifo.words
    assert "Measured by the NPU's trace" in str(profile) and "Measured beside estimated" in profile.html()
    assert "Nothing here ran" not in profile.html() and "easured" not in str(program.profile())

    events = json.loads(profile.trace())["traceEvents"]
    processes = {event["args"]["name"]: event["pid"] for event in events if event["name"] == "process_name"}
    for name, core in program.design.cores.items():
        pid = processes[f"core tile {core.tile}, measured"]
        assert processes[f"core tile {core.tile}, estimated"] == pid - 1
        running = sum(event["dur"] for event in events if (event["pid"], event["name"]) == (pid, "run"))
        assert running * profile.estimate.costs.clock == pytest.approx(profile.measured.cores[name].busy.cycles, abs=2)


@pytest.mark.parametrize("backend", ["sim", "vliw", "npu"])
def test_a_traced_program_gives_the_same_results_in_every_launch(driver, backend):
    program = iron.compile(many_arguments(count=5), trace=4096)
    inputs = np.arange(128, dtype=np.int32).reshape(4, 32)
    for start in range(6):
        out = program.run(**{f"in{i}": row for i, row in enumerate(inputs)}, gain=3, start=start, backend=backend)
        assert out.keys() == {"out"}
        np.testing.assert_array_equal(out["out"], 3 * inputs[:, start : start + 16])


def test_parameters_and_sequences_choose_the_launch(driver):
    program = iron.compile(running_sum(), trace=4096)
    few, all_rows = (program.measure(**given).measured.streams.values() for given in ({"rows": 3}, {}))
    assert (max(s.cycles for s in few), max(s.cycles for s in all_rows)) == (3 * 8, 64 * 8)
    program = iron.compile(two_sequences(), trace=4096)
    other = next(name for name in program.sequences if name != "main")
    assert other in program.measure(other, gain=2).title


def test_a_full_buffer_is_said_to_be_full(driver):
    program = iron.compile(four_to_one("npu2", 4), trace=512)
    assert any("no packet came from" in gap or "ends early" in gap for gap in program.measure().measured.gaps)


def test_the_command_measures_and_reads_a_recorded_buffer(driver, tmp_path, capsys):
    command = ["profile", str(GALLERY / "scale.py"), "-P", "gain=3", "--trace-bytes", "4096"]
    assert not main([*command, "-o", str(tmp_path / "out")])
    measured = capsys.readouterr().out
    assert "wrote trace.json, report.html and trace.bin" in measured and driver.launches == 1
    assert not main([*command, "--from-trace", str(tmp_path / "out/trace.bin")])
    table = capsys.readouterr().out.partition("Measured by a recorded trace\n")[2]
    assert table and table in measured and driver.launches == 1


def test_nothing_simulated_passes_for_a_measurement():
    program = iron.compile(gallery("vector_add"), trace=4096)
    with pytest.raises(iron.LaunchError, match="only an NPU can measure a launch"):
        program.measure(backend="vliw")
    buffers = program.arguments.pack()
    iron.sim.replay(program.xclbin, program.control_code, buffers)
    with pytest.raises(iron.LaunchError, match="holds no packets"):
        program.decode_trace(program.arguments.views(buffers)["iron.trace"].tobytes())
    with pytest.raises(iron.LaunchError, match="compile it with trace=True"):
        iron.compile(gallery("vector_add")).measure()
    with pytest.raises(iron.DesignError, match="trace must be True, False, or a number of bytes from 512"):
        iron.compile(gallery("vector_add"), trace=1)


def test_the_trace_of_another_design_is_refused(driver):
    data = iron.compile(gallery("split_join"), trace=4096).measure().measured.data
    with pytest.raises(iron.LaunchError, match="this program sends none"):
        iron.compile(gallery("vector_add"), trace=4096).decode_trace(data)


def test_full_columns_send_their_packets_round_by_a_free_one():
    design = iron.compile(four_to_one("npu2", 7), trace=True).design
    assert len(design.trace.units) == 35 and not design.trace.left_out
    assert any(merge.master == switch.FIFO for merge in design.merges)
    assert_packets_arrive(design)


def test_cores_that_no_wire_leaves_are_left_out_and_the_design_still_fits():
    program = iron.compile(four_to_one("npu1", 4), trace=True)
    assert [unit.tile for unit in program.design.trace.units] == [(column, 1) for column in range(4)]
    assert "16 tiles between (0, 2) and (3, 5) had no free wire" in program.report
    assert_packets_arrive(program.design)


def test_a_design_for_part_of_the_array_gets_another_column_only_if_it_needs_one(driver):
    program = iron.compile(four_to_one("npu2_2col", 2), trace=4096)
    assert program.device == "npu2_3col" and len(program.measure().measured.cores) == 8
    assert (program.run(backend="vliw")["out"] == 7).all()
    assert iron.compile(gallery("memcpy_all_columns", device="npu1_1col"), trace=4096).device == "npu1_2col"
    assert iron.compile(gallery("vector_add", device="npu1_1col"), trace=4096).device == "npu1_1col"


def test_a_design_that_takes_every_channel_to_the_host_is_refused():
    with pytest.raises(FitError, match="the trace needs a channel to the host"):
        iron.compile(gallery("memcpy_all_columns"), trace=True)


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_a_random_design_keeps_its_configuration_under_the_trace(seed):
    try:
        program = iron.compile(random_design(seed).design)
        design = add_trace(program.design, 4096)
    except FitError:
        return
    assert_packets_arrive(design)
    traced = Program(replace(program.lowered, design=design))
    before, after = register_state(program.configuration), register_state(traced.configuration)
    assert all(int(after[address], 16) & int(value, 16) == int(value, 16) for address, value in before.items())


@needs_aiecc
@pytest.mark.parametrize("device", ["npu1", "npu2"])
def test_aiecc_makes_the_same_binaries_of_our_mlir(tmp_path, device):
    assert_conforms(iron.compile(four_to_one(device, 3), trace=True), tmp_path)


@needs_aiecc
@pytest.mark.parametrize("device", ["npu1", "npu2"])
@pytest.mark.parametrize("name", ["split_join", "matmul_cascade"])
def test_aiecc_starts_and_stops_its_own_trace_with_the_same_operations(tmp_path, name, device):
    program = iron.compile(gallery(name, device=device), loop_cores=False, trace=8192)
    plan, lines = program.design.trace, []
    for number, unit in enumerate(plan.units):
        lines += [f"%t{number} = aie.tile{unit.tile}", f"aie.trace @u{number}(%t{number}) {{"]
        lines += ["aie.trace.start broadcast=15", "aie.trace.stop broadcast=14"]
        lines += [f"aie.trace.packet type={'core' if unit.tile.row > 1 else 'memtile'}"]
        channels = [probe for probe in unit.probes if not isinstance(probe, trace.Stall)]
        for slot, channel in enumerate(channels):
            lines += [f"aie.trace.port<{slot}> port=DMA channel={channel.number} direction={channel.direction.name}"]
        stalls = {"LOCK": "LOCK_STALL", "CASCADE": "CASCADE_STALL", "DISABLED": "DISABLED"}
        for probe in unit.probes:
            event = f"PORT_RUNNING_{channels.index(probe)}" if probe in channels else stalls[probe.name]
            lines += [f'aie.trace.event<"{event}">']
        lines += ["}"]
    (collector,) = plan.collectors
    arguments = ", ".join(f"%a{number}: memref<1xi32>" for number in range(len(program.arguments.sizes) - 1))
    lines += [f"aie.runtime_sequence @sequence({arguments}) {{"]
    lines += [
        f"aie.trace.host_config {{buffer_size = 8192 : i32, egress_shim_col = {collector.channel.tile.col} : i32}}"
    ]
    lines += [*(f"aie.trace.start_config @u{number}" for number in range(len(plan.units))), "}"]
    theirs, _ = derive("\n".join(["module {", f"aie.device({device}) {{", *lines, "}", "}"]), tmp_path)
    ours, own = txn.decode(program.control_code).ops, len(program.sequence().code.program.untraced.ops)
    assert collector.channel.number == 1
    assert txn.decode(theirs).ops == (*ours[: -own - 2], *ours[-2:])
