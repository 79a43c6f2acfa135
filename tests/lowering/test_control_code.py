"""Subsumption, read back from the emitted bytes."""

import json
from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from peer import CASES, needs_cases
from support import I32, descriptors_of, refused, shim_traffic

import iron
from iron import Design, ObjectFifo, core, runtime_sequence
from iron.formats import txn
from iron.ir import pattern

SUBSUMPTION = json.loads((CASES / "subsumption.json").read_text())["cases"] if CASES.is_dir() else []


def nest(loops, body, loop, values=()):
    if not loops:
        body(values)
        return
    for value in loop(*loops[0]):
        nest(loops[1:], body, loop, (*values, value))


def sending(loops, transfers, size, loop=iron.range, before=(), after=()):
    """A design that sends (buffer, offset function, sizes, strides), and the (buffer, address) that it must read."""
    expected = []

    def walk(send, loop):
        for group, group_loops in ((before, []), (transfers, loops), (after, [])):
            nest(group_loops, lambda values: [send(b, offset(values), *rest) for b, offset, *rest in group], loop)

    def record(buffer, offset, sizes, strides):
        addresses = pattern.addresses(tuple(zip(sizes, strides, strict=True)), offset)
        expected.append(np.stack([np.full_like(addresses, buffer), addresses], 1))

    walk(record, range)
    expected = np.concatenate(expected)
    size = size or int(expected[:, 1].max()) + 1
    with Design("sending", device="npu1_1col") as design:
        buffers = [design.input(f"in{i}", (size,), I32) for i in range(2)]
        xs = ObjectFifo("xs", (np.gcd(len(expected), 1024),), I32)
        ys = xs.forward()
        with runtime_sequence():
            walk(lambda buffer, *view: xs.fill(buffers[buffer].strided(*view)), loop)
            ys.drain(design.output("out", (len(expected),), I32))
    return design, expected


def read_back(program):
    moved, _ = shim_traffic(program.control_code)
    return next(addresses for (_, direction, _), addresses in moved.items() if direction == "mm2s")


def from_case(case, loop):
    loops = [(each["lower"], each["upper"], each["step"]) for each in case["loops"]]

    def convert(transfer):
        offset = transfer["offset"]

        def value(values):
            if "table" not in offset:
                return sum((c * v for c, v in zip(offset["coeffs"], values, strict=False)), offset["const"])
            indices = [range(*bounds).index(v) for bounds, v in zip(loops, values, strict=True)]
            return offset["table"][np.ravel_multi_index(indices, [len(range(*bounds)) for bounds in loops])]

        return transfer.get("buffer", 0), value, transfer["sizes"], transfer["strides"]

    groups = [[convert(t) for t in case.get(key, ())] for key in ("transfers", "before", "after")]
    tabled = any("table" in transfer["offset"] for transfer in case["transfers"])
    return sending(loops, groups[0], case["min_buffer_elems"], range if tabled else loop, *groups[1:])


@needs_cases
@pytest.mark.parametrize("case", SUBSUMPTION, ids=lambda case: case["id"])
def test_outside_cases_keep_their_addresses_in_few_descriptors(case):
    designs = [from_case(case, loop) for loop in (iron.range, range)]
    for chains, key in ((False, "reachable_bds_without_chains"), (True, "reachable_bds")):
        programs = [iron.compile(design, repeat_chains=chains) for design, _ in designs]
        assert programs[0].control_code == programs[1].control_code
        np.testing.assert_array_equal(read_back(programs[0]), designs[0][1])
        if case["kind"] == "finite":
            assert descriptors_of(programs[0], "MM2S") <= case["on_shim"][key]


def test_both_readings_of_the_published_example():
    def example(step, size):
        with Design("example") as design:
            a, xs = design.input("a", (size,), I32), ObjectFifo("xs", (64,), I32)
            ys = xs.forward()
            with runtime_sequence():
                for i in iron.range(8):
                    xs.fill(a.strided(step * i, (8, 8), (16, 1)))  # here
                ys.drain(design.output("b", (512,), I32))
        return iron.compile(design)

    with refused("28792", "size 128"):
        example(32 * 128, 128)
    for step, size in ((4096, 28792), (32, 344)):
        program = example(step, size)
        assert read_back(program)[:, 1].tolist() == pattern.addresses(((8, step), (8, 16), (8, 1))).tolist()
        assert descriptors_of(program, "MM2S") == 1


STRIDES = st.sampled_from([0, 1, 1, 2, 3, 8, 16, 64, 1000, -8, -1, 2**20, 2**20 + 1])
SIZES = st.sampled_from([1, 2, 2, 3, 4, 8, 65, 300, 1024, 1031, 2062])


@st.composite
def nests(draw):
    trips = draw(st.lists(st.sampled_from([1, 2, 3, 5, 70]), max_size=3).filter(lambda t: prod(t) <= 400))
    transfers = []
    for _ in range(draw(st.sampled_from([1, 1, 2, 3]))):
        sizes = draw(st.lists(SIZES, min_size=1, max_size=4).filter(lambda s: prod(s) * prod(trips) <= 2_500))
        strides, steps = ([draw(STRIDES) for _ in each] for each in (sizes, trips))
        start = draw(st.integers(0, 64)) - pattern.extent(tuple(zip(sizes + trips, strides + steps, strict=True)))[0]

        def offset(values, start=start, steps=steps):
            return sum((step * value for step, value in zip(steps, values, strict=True)), start)

        transfers.append((draw(st.sampled_from([0, 0, 1])), offset, sizes, strides))
    return [(n,) for n in trips], transfers


@given(
    nests(), st.sampled_from([iron.range, range]), st.sampled_from([{}, {"repeat_chains": True}, {"optimize": False}])
)
def test_random_nests_keep_their_addresses(loops_and_transfers, loop, options):
    design, expected = sending(*loops_and_transfers, None, loop)
    if expected[:, 1].max() >= 1 << 29:
        return
    program = iron.compile(design, **options)
    np.testing.assert_array_equal(read_back(program), expected)
    if expected[:, 1].max() < 100_000:
        data = np.arange(2 * (expected[:, 1].max() + 1), dtype=I32).reshape(2, -1)
        np.testing.assert_array_equal(program.run(in0=data[0], in1=data[1])["out"], data[tuple(expected.T)])


def test_two_variable_uses_make_one_dimension():
    design, expected = sending([(6,)], [(0, lambda values: values[0] * 256 + values[0] * 16, (8, 16), (16, 1))], None)
    program = iron.compile(design)
    np.testing.assert_array_equal(read_back(program), expected)
    assert descriptors_of(program, "MM2S") == 1


def through_host(steps, size, loop=iron.range, lanes=1):
    """`steps(t, lanes, loop)` moves blocks of tensor t through cores that compute 3 x + 1."""
    with Design("through the host") as design:
        t, fifos = design.inout("t", (size, 16), I32), []
        for count in lanes if isinstance(lanes, list) else [lanes]:
            xs, ys = ObjectFifo("xs", (16,), I32), ObjectFifo("ys", (16,), I32)
            fifos.append((xs, ys))

            @core
            def work():
                for _ in iron.range(count):
                    with xs.consume() as x, ys.produce() as y:
                        y[:] = 3 * x + 1

        with runtime_sequence():
            steps(t, fifos, loop)
    return design


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.integers(0, 7), st.integers(0, 7), st.integers(1, 2)), min_size=2, max_size=24
    ),
    st.booleans(),
    st.sampled_from([None, 1, 2]),
)
def test_overlapping_accesses_keep_program_order(moves, optimize, seed):
    moves = [(0, 0, 1, 1), (1, 1, 2, 1), *moves]

    def steps(t, fifos, _):
        for lane, source, target, length in moves:
            fifos[lane][0].fill(t[source : source + length])
            fifos[lane][1].drain(t[target : target + length])

    counts = [sum(length for lane, _, _, length in moves if lane == i) for i in range(2)]
    start = np.arange(9 * 16, dtype=I32).reshape(9, 16)
    expected = start.copy()
    for _, source, target, length in moves:
        expected[target : target + length] = 3 * expected[source : source + length] + 1
    session = iron.compile(through_host(steps, 9, lanes=counts), optimize=optimize).load(seed=seed)
    for _ in range(2):
        np.testing.assert_array_equal(session.run(t=start)["t"], expected)


@pytest.mark.parametrize("loop", [range, iron.range, None])
def test_an_update_in_place_needs_one_descriptor_each_way(loop):
    def steps(t, fifos, loop):
        for i in (loop or range)(1000 if loop else 1):
            fifos[0][0].fill(t[i] if loop else t)
            fifos[0][1].drain(t[i] if loop else t)

    program, start = iron.compile(through_host(steps, 1000, loop, 1000)), np.arange(16000, dtype=I32).reshape(-1, 16)
    np.testing.assert_array_equal(program.run(t=start)["t"], 3 * start + 1)
    assert shim_traffic(program.control_code)[1] == {"pushes": 2, "waits": 1}


@pytest.mark.parametrize("loop", [range, iron.range])
@pytest.mark.parametrize("optimize", [True, False])
def test_a_recurrence_through_host_memory(loop, optimize):
    def steps(t, fifos, loop):
        for i in loop(20):
            fifos[0][0].fill(t[i])
            fifos[0][1].drain(t[i + 1])

    out = iron.compile(through_host(steps, 21, loop, 20), optimize=optimize).run(t=np.zeros((21, 16), I32))["t"]
    assert out[:, 0].tolist() == [(3**i - 1) // 2 for i in range(21)]


@pytest.mark.parametrize("loop", [range, iron.range])
def test_a_second_layer_waits_once(loop):
    def steps(t, fifos, loop):
        for layer, (xs, ys) in enumerate(fifos):
            for i in loop(100):
                xs.fill(t[100 * layer + i])
                ys.drain(t[100 * layer + 100 + i])

    program, start = iron.compile(through_host(steps, 300, loop, [100, 100])), np.ones((300, 16), I32)
    assert (program.run(t=start)["t"][200:] == 13).all()
    assert shim_traffic(program.control_code)[1] == {"pushes": 4, "waits": 2}


def test_an_overlap_that_no_order_can_serve_is_refused():
    def steps(t, fifos, _):
        fifos[0][0].fill(t)
        fifos[0][1].drain(t[::-1])  # here

    with pytest.raises(iron.DesignError, match="(?s)'xs'.*same host memory|needs depth"):
        iron.compile(through_host(steps, 100_000, lanes=100_000))


def test_a_drain_that_overlaps_itself_is_refused():
    def steps(t, fifos, _):
        fifos[0][0].fill(t[:4])
        fifos[0][1].drain(t.strided(64, (4, 16), (8, 1)))  # here

    with refused("overlaps itself", "'t'"):
        iron.compile(through_host(steps, 8, lanes=4))


def test_offsets_need_not_be_linear():
    def steps(t, fifos, loop):
        for i in loop(12):
            for j in loop(i % 2 + 1):
                fifos[0][0].fill(t[i % 4 * 3 + i // 4])
                fifos[0][1].drain(t[12 + 2 * i + j])

    start = np.arange(36 * 16, dtype=I32).reshape(36, 16)
    expected = start.copy()
    for i, j in [(row, copy) for row in range(12) for copy in range(row % 2 + 1)]:
        expected[12 + 2 * i + j] = 3 * start[i % 4 * 3 + i // 4] + 1
    for loop in (range, iron.range):
        np.testing.assert_array_equal(iron.compile(through_host(steps, 36, loop, 18)).run(t=start)["t"], expected)


def stream(words, first=0):
    with Design("stream") as design:
        xs = ObjectFifo("xs", (1024,), I32)
        ys, a, b = xs.forward(), design.input("a", (words,), I32), design.output("b", (words,), I32)
        with runtime_sequence():
            for i in iron.range(first, words, 1024):
                xs.fill(a[i : i + 1024])  # here
                ys.drain(b[i : i + 1024])
    return design


def test_tensors_over_4_gib():
    ops = txn.decode(iron.compile(stream(5 << 28)).control_code).ops
    assert [op.data[::8] for op in ops if isinstance(op, txn.BlockWrite)] == [(5 << 28, 5 << 28)]
    with pytest.raises(iron.DesignError, match="4294967296 bytes into .* below 4 GiB"):
        iron.compile(stream(5 << 28, first=1 << 30))


@pytest.mark.parametrize(("size", "most"), [(2048, 16784 // 2), (4096, 33552 // 2), (8192, None)])
def test_whole_array_matmul_takes_half_of_mlir_aies_bytes(size, most):
    design = iron.library.matmul(size, size, size, dtype=iron.bfloat16, out_dtype=np.float32, tile=(64, 64, 32))
    assert 0 < len(iron.compile(design).control_code) <= (most or 1 << 17)


def test_explain_says_what_stopped_the_folding():
    design, _ = sending([(4,)], [(0, lambda values: 64 - 16 * values[0], (16,), (1,))], None)
    text = iron.compile(design).explain()
    assert "'xs': 64 words in 4 descriptors, 1 pushes" in text
    assert "a dimension of 4 has a negative stride" in text


def test_a_loop_over_two_tensors_pushes_resident_descriptors():
    transfers = [(buffer, lambda values: 16 * values[0], (16,), (1,)) for buffer in (0, 1, 0)]
    for count in (3, 2):
        design, expected = sending([(100,)], transfers[:count], None)
        program = iron.compile(design)
        np.testing.assert_array_equal(read_back(program), expected)
    assert descriptors_of(program, "MM2S") == 4


def test_passes_in_place_unroll_only_the_outer_loop():
    def steps(t, fifos, loop):
        for _ in loop(3):
            for i in loop(500):
                fifos[0][0].fill(t[i])
                fifos[0][1].drain(t[i])

    program = iron.compile(through_host(steps, 500, lanes=1500))
    assert (program.run(t=np.zeros((500, 16), I32))["t"] == 13).all()
    assert shim_traffic(program.control_code)[1]["waits"] == 3
