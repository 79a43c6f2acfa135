"""The reader of trace packets, against traces that others recorded on silicon and what their decoders made of them.

`IRON_MLIR_AIE` names a checkout of mlir-aie, and `IRON_GOLDENS` a folder with xdna-emu's trace_decoder fixtures.
"""

import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from fake_trace import frames, packets
from hypothesis import given
from hypothesis import strategies as st

from iron.formats import trace
from iron.formats.txn import FormatError

STRETCHES = st.lists(
    st.tuples(st.integers(1, 20) | st.integers(1, 3000) | st.just(600_000), st.sampled_from([0, 0, 1, 2, 128, 3, 255])),
    max_size=12,
)


def outside(variable, path):
    if not (found := Path(os.environ.get(variable, "absent"), path)).exists():
        pytest.skip(f"{variable} names no folder with {path}")
    return found


def only(stream):
    (recording,) = trace.decode(packets(stream, 1, 2, 0, 1).tobytes()).values()
    return recording


def cycles_of(recording, slot):
    return [cycle for span in recording.runs.of(1 << slot).spans() for cycle in range(*span)]


@given(STRETCHES, STRETCHES)
def test_interleaved_units_give_back_every_cycle(first, second):
    sent = [packets(frames(masks), 3, row, 0, row) for row, masks in ((2, first), (3, second))]
    mixed = [packet for _, _, packet in sorted((n, k, p) for k in (0, 1) for n, p in enumerate(sent[k].tolist()))]
    decoded = trace.decode(np.array([*mixed, [0] * 8], "<u4").tobytes())
    for row, masks in ((2, first), (3, second)):
        recording = decoded[(3, row), 0, row]
        expected = np.repeat([mask for _, mask in masks], [cycles for cycles, _ in masks]).astype(np.uint8)
        assert (recording.cycles, recording.stopped) == (len(expected), True)
        for slots in (1, 130):
            is_set = np.concatenate([[0], expected & slots != 0, [0]]).astype(np.int8)
            runs, points = recording.runs.of(slots), np.arange(0, len(expected) + 1, 1 + len(expected) // 50)
            assert [edge for span in runs.spans() for edge in span] == np.flatnonzero(np.diff(is_set)).tolist()
            np.testing.assert_array_equal(runs.set_before(points), np.cumsum(is_set)[points])


def test_repeated_pulses_stay_folded():
    recording = only(b"\xf0" + bytes(7) + b"\x13" + b"\xdb\xff" * 10_000)
    assert (len(recording.runs.starts), recording.cycles, recording.stopped) == (1, 4 * 10_230_001, False)
    assert recording.runs.set_before(np.array([3, 4, 9, 10**9])).tolist() == [0, 1, 2, 10_230_001]


def test_an_overrun_is_a_stretch_that_is_lost():
    recording = only(b"\xf0" + bytes(7) + b"\x00\xe9\xf4" + (50).to_bytes(7, "big") + b"\x02\xdc\0\0\x07")
    assert (recording.lost, recording.cycles) == (((10, 50),), 60)
    assert list(recording.runs.spans()) == [(0, 10), (52, 53)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (bytes(7), "whole words"),
        (np.arange(3, 11, dtype="<u4").tobytes(), "0x00000003 stands where a trace packet's header should"),
        (packets(b"\xf1" + bytes(7), 0, 2, 0, 1).tobytes(), "byte 0xf1, which starts no frame"),
        (packets(b"\x70", 0, 2, 0, 1).tobytes(), "does not begin with a start"),
    ],
)
def test_other_bytes_are_refused(data, message):
    with pytest.raises(FormatError, match=message):
        trace.decode(data)


@pytest.mark.parametrize("name", ["test1", "test2"])
def test_upstream_decodes_its_recorded_traces_to_the_same_cycles(name):
    folder = outside("IRON_MLIR_AIE", f"test/parse-trace/{name}")
    decoded = trace.decode((folder / f"trace_{name}.txt").read_bytes())
    by_name = {
        f"{('core', 'mem', 'shim', 'memtile')[source.type]}_trace for tile{source.tile.row},{source.tile.col}": each
        for source, each in decoded.items()
    }
    recordings, expected, began = {}, defaultdict(list), {}
    for event in json.loads((folder / "golden_json.txt").read_text()):
        track = event["pid"], event.get("tid")
        # Upstream counts cycles from 1, and gives no end to what is still set when the trace stops.
        if event["name"] == "process_name":
            recordings[event["pid"]] = by_name.pop(event["args"]["name"])
        elif event["ph"] == "B":
            began[track] = event["ts"] - 1
        elif event["ph"] == "E":
            expected[track] += range(began.pop(track), event["ts"] - 1)
    for track, cycle in began.items():
        expected[track] += range(cycle, recordings[track[0]].cycles)
    assert len(expected) >= 8 and not by_name
    for pid, recording in recordings.items():
        assert [cycles_of(recording, slot) for slot in range(8)] == [expected[pid, slot] for slot in range(8)]


def test_xdna_emu_decodes_its_recorded_trace_to_the_same_cycles():
    name = "mode0_add_one_objfifo_r0"
    decoded = trace.decode(outside("IRON_GOLDENS", f"{name}.bin").read_bytes())
    expected = json.loads(outside("IRON_GOLDENS", f"{name}.perfetto_expected.json").read_text())
    recordings = {f"{source.type},{source.tile.row},{source.tile.col}": each for source, each in decoded.items()}
    assert recordings.keys() == expected.keys()
    for key, slots in expected.items():
        totals = {str(slot): len(cycles) for slot in range(8) if (cycles := cycles_of(recordings[key], slot))}
        # xdna-emu cuts a cycle off a unit's very last span. Its notes say that each of these ports moved 64 words.
        last = str(int(recordings[key].runs.masks[-1]).bit_length() - 1)
        assert totals == {slot: sum(lengths) + int(slot == last) for slot, lengths in slots.items()}
        assert totals[last] == 64
    # One broadcast stopped both tiles, which neither of the other decoders reads.
    core, memory_tile = recordings.values()
    assert core.stopped and core.cycles == memory_tile.cycles
