"""What FIFOs can do, how they share channels, and where they are placed."""

import random

import numpy as np
import pytest
from peer import assert_conforms, needs_aiecc
from random_designs import random_design
from support import I32, host, refused

import iron
from iron import Design, ObjectFifo, core, runtime_sequence
from iron.device.tiles import CORE, MEM

DESIGNS = {}


def design_test(*devices):
    """Register `build(design)`, which returns what the outputs must be, given the inputs."""
    return lambda build: DESIGNS.update({f"{build.__name__}-{device}": (build, device) for device in devices})


def mapper(inputs, output, count, function, **options):
    @core(**options)
    def work():
        for _ in iron.range(count):
            held = [fifo.acquire(1)[0] for fifo in inputs]
            with output.produce() as y:
                y[:] = function(*held)
            for fifo in inputs:
                fifo.release()

    return work


@design_test("npu1_1col", "npu2")
def five_inputs(design):
    inputs, y = [ObjectFifo(name, (64,), I32) for name in "abcde"], ObjectFifo("y", (64,), I32)
    mapper(inputs, y, 21, lambda a, b, c, d, e: a * b + c * d - e)
    host(design, dict.fromkeys(inputs, 21), {y: 21})
    return lambda a, b, c, d, e: {"y": a * b + c * d - e}


@design_test("npu1_1col")
def five_outputs(design):
    xs, outputs = ObjectFifo("xs", (8,), I32), [ObjectFifo(f"y{i}", (8,), I32) for i in range(5)]

    @core
    def fan_out():
        for _ in iron.range(7):
            with xs.consume() as x:
                for i, fifo in enumerate(outputs):
                    with fifo.produce() as y:
                        y[:] = x + i

    host(design, {xs: 7}, dict.fromkeys(outputs, 7))
    return lambda xs: {f"y{i}": xs + i for i in range(5)}


def accumulate(design, steps):
    a, b = (ObjectFifo(name, (16, 16), np.int16) for name in "ab")
    old, new = (ObjectFifo(name, (16, 16), I32) for name in ("old", "new"))

    @core
    def multiply():
        for _ in iron.range(4):
            with old.consume() as c, new.produce() as z:
                z[:] = c
                for _ in iron.range(steps):
                    with a.consume() as x, b.consume() as y:
                        z[:] = iron.matmul(x, y, acc=z)

    left = design.input("a", (32, 16 * steps), np.int16).tiles((16, 16))
    right = design.input("b", (16 * steps, 32), np.int16).tiles((16, 16))
    c = design.inout("c", (32, 32), I32).tiles((16, 16))
    with runtime_sequence():
        for i in iron.range(2):
            for j in iron.range(2):
                old.fill(c[i, j])
                a.fill(left[i])
                b.fill(right[:, j])
                new.drain(c[i, j])
    return lambda a, b, c: {"c": c + a.astype(I32) @ b.astype(I32)}


@design_test("npu1_1col", "npu2")
def accumulate_in_place(design):
    return accumulate(design, 20)


@design_test("npu1_1col", "npu2")
def three_rates(design):
    once, rows = ObjectFifo("w", (16,), I32), ObjectFifo("r", (8,), np.int8)
    xs, ys = ObjectFifo("x", (8,), I32), ObjectFifo("y", (8,), I32)

    @core
    def work():
        with once.consume() as w:
            for _ in iron.range(20):
                with rows.consume() as r:
                    for _ in iron.range(20):
                        with xs.consume() as x, ys.produce() as y:
                            y[:] = x * w[:8] + r + w[8:]

    host(design, {once: 1, rows: 20, xs: 400}, {ys: 400})
    return lambda w, r, x: {"y": x * w[0, :8] + r.repeat(20, 0) + w[0, 8:]}


@design_test("npu1_1col")
def four_cores_on_one_shim(design):
    fills, drains = {}, {}
    for i in range(4):
        a, b, y = (ObjectFifo(f"{name}{i}", (16,), I32) for name in "aby")
        mapper([a, b], y, 5, lambda a, b: a - b)
        fills, drains = fills | {a: 5, b: 5}, drains | {y: 5}
    host(design, fills, drains)
    return lambda **t: {f"y{i}": t[f"a{i}"] - t[f"b{i}"] for i in range(4)}


def splits_into_the_same_cores(design, count):
    inputs = [design.input(f"x{i}", (design.columns, 3, 64), I32) for i in range(count)]
    out = design.output("y", (design.columns, 3, 64), I32)
    for col in range(design.columns):
        wholes, sums = [ObjectFifo("x", (64,), I32) for _ in inputs], [ObjectFifo("y", (16,), I32) for _ in range(4)]
        for *parts, total in zip(*(whole.split(4) for whole in wholes), sums, strict=True):
            mapper(parts, total, 3, lambda *values: sum(values))
        joined = ObjectFifo.join(sums)
        with runtime_sequence():
            for whole, tensor in zip(wholes, inputs, strict=True):
                whole.fill(tensor[col])
            joined.drain(out[col])
    return lambda **tensors: {"y": sum(tensors.values())}


@design_test("npu1", "npu2")
def two_splits(design):
    return splits_into_the_same_cores(design, 2)


@design_test("npu1_1col", "npu2")
def three_splits(design):
    return splits_into_the_same_cores(design, 3)


@design_test("npu1_1col")
def equal_counts_far_apart(design):
    """'a' and 'b' are equally many, but 'b' is needed only after all of 'a'; 'c' can share with either."""
    a, b, c, y = (ObjectFifo(name, (512,), I32) for name in "abcy")

    @core
    def phases():
        with y.produce() as total:
            total[:] = 0
            for fifos in ([a], [b, c]):
                for _ in iron.range(70):
                    for fifo in fifos:
                        with fifo.consume() as x:
                            total += x

    host(design, {a: 70, b: 70, c: 70}, {y: 1})
    return lambda a, b, c: {"y": (a + b + c).sum(0, I32, keepdims=True)}


@design_test("npu1")
def one_fifo_from_many_tensors(design):
    xs = ObjectFifo("xs", (8,), I32)
    with runtime_sequence():
        for name in "abcdefg":
            xs.fill(design.input(name, (4,), I32))
        xs.fill(design.input("h", (4,), I32))
        xs.drain(design.output("out", (32,), I32))
    return lambda **tensors: {"out": np.concatenate(list(tensors.values()))}


@design_test("npu1", "npu2")
def chained_links(design):
    xs = ObjectFifo("xs", (16, 8), np.int8)
    halves = xs.forward(repeat=2).split(2)
    quarters = [part for half in halves for part in half.split([2, 6])]
    out = ObjectFifo.join([ObjectFifo.join(quarters[2:]), ObjectFifo.join(quarters[:2])]).forward(name="out")
    host(design, {xs: 3}, {out: 6})
    return lambda xs: {"out": np.roll(xs, 8, 1).repeat(2, 0)}


@design_test("npu2")
def wide_split_and_join(design):
    xs, outputs = ObjectFifo("xs", (32, 4), I32), [ObjectFifo(f"y{i}", (2, 4), I32) for i in range(16)]
    for i, part in enumerate(xs.split(16)):
        mapper([part], outputs[i], 3, lambda x: x + i)
    host(design, {xs: 3}, {ObjectFifo.join(outputs, name="out"): 3})
    return lambda xs: {"out": xs + np.arange(16, dtype=I32).repeat(2)[:, None]}


@design_test("npu1", "npu2")
def padded_and_transposed(design):
    xs, value = ObjectFifo("xs", (3, 5, 4), np.int16), 7 * (design.device == "npu2")
    margins = ((1, 0), (2, 3), (2, 4))
    host(design, {xs: 3}, {xs.forward(pad=margins, pad_value=value, axes=(1, 0, 2), name="out"): 3})
    return lambda xs: {"out": np.pad(xs.transpose(0, 2, 1, 3), ((0, 0), *margins), constant_values=value)}


@design_test("npu1")
def long_repeats(design):
    xs, drains = ObjectFifo("xs", (4,), I32), {}
    for repeat, depth in ((7, 4), (40, None), (40, 2), (200, None)):
        drains[xs.forward(repeat, depth=depth, name=f"r{len(drains)}")] = 3 * repeat
    host(design, {xs: 3}, drains)
    return lambda xs: {fifo.name: xs.repeat(count // 3, 0) for fifo, count in drains.items()}


@design_test("npu1", "npu2")
def explicit_layouts(design):
    xs, ys = ObjectFifo("xs", (8, 16), np.int8), ObjectFifo("ys", (16, 8), np.int8, layout=iron.tiled(2, 4))
    mapper([xs.forward(layout=iron.tiled(4, 8))], ys, 3, lambda x: x.T + x[3, 9])
    host(design, {xs: 3}, {ys: 3})
    return lambda xs: {"ys": xs.transpose(0, 2, 1) + xs[:, 3:4, 9:10]}


@design_test("npu1", "npu2_1col")
def cascade_chain(design):
    xs, ys = ObjectFifo("xs", (32,), I32), ObjectFifo("ys", (32,), I32)
    hops = [ObjectFifo(f"hop{i}", (32,), I32, via="cascade") for i in range(3)]
    stages = [([xs], hops[0]), ([xs, hops[0]], hops[1]), ([xs, hops[1]], hops[2]), ([xs, hops[2]], ys)]
    for inputs, output in random.Random(0).sample(stages, 4):
        mapper(inputs, output, 5, lambda x, carried=0: x + carried * 2)
    host(design, {xs: 5}, {ys: 5})
    return lambda xs: {"ys": 15 * xs}


@design_test("npu1_1col")
def packets_from_the_host(design):
    inputs, outputs = [ObjectFifo(f"x{i}", (16,), I32, via="packet") for i in range(4)], {}
    for i in range(2):
        outputs[y := ObjectFifo(f"y{i}", (16,), I32, via="packet")] = 6
        mapper(inputs[2 * i : 2 * i + 2], y, 6, lambda a, b: a - b)
    host(design, dict.fromkeys(inputs, 6), outputs)
    return lambda x0, x1, x2, x3: {"y0": x0 - x1, "y1": x2 - x3}


@design_test("npu1")
def large_link_spills(design):
    xs = ObjectFifo("xs", (50_000,), I32, depth=5)
    host(design, {xs: 7}, {xs.forward(name="out"): 7})
    return lambda xs: {"out": xs}


@design_test("npu1_1col")
def large_table_spills(design):
    xs, ys = ObjectFifo("xs", (3000,), I32), ObjectFifo("ys", (3000,), I32)
    table = np.arange(12000, dtype=I32).reshape(4, 3000)
    mapper([xs], ys, 3, lambda x: x + iron.constant(table)[2])
    host(design, {xs: 3}, {ys: 3})
    return lambda xs: {"ys": xs + table[2]}


@design_test("npu1")
def window_with_no_room_to_spare(design):
    xs, ys = ObjectFifo("xs", (4096,), I32), ObjectFifo("ys", (4,), I32)

    @core
    def slide():
        for _ in iron.range(3):
            with ys.produce() as y:
                y[:] = sum(x[:4] for x in xs.acquire(3))
            xs.release(1)
        xs.release(2)

    host(design, {xs: 5}, {ys: 3})
    return lambda xs: {"ys": xs[:3, :4] + xs[1:4, :4] + xs[2:, :4]}


@design_test("npu1")
def deep_core_rings(design):
    xs, ys = ObjectFifo("xs", (4,), I32, depth=20), ObjectFifo("ys", (4,), I32, depth=9)
    mapper([xs], ys, 23, lambda x: -x)
    host(design, {xs: 23}, {ys: 23})
    return lambda xs: {"ys": -xs}


@design_test("npu2")
def pipeline_over_all_cores(design):
    fifos = [ObjectFifo(f"f{i}", (8,), I32) for i in range(33)]
    for i in random.Random(1).sample(range(32), 32):
        mapper([fifos[i]], fifos[i + 1], 3, lambda x: x + 1)
    host(design, {fifos[0]: 3}, {fifos[32]: 3})
    return lambda f0: {"f32": f0 + 32}


def compiled(name):
    build, device = DESIGNS[name]
    with Design(name, device=device) as design:
        reference = build(design)
    return iron.compile(design), reference


@pytest.mark.parametrize("name", DESIGNS)
def test_design_equals_numpy(name):
    program, reference = compiled(name)
    for seed in (None, 1):
        session = program.load(seed=seed)
        for launch in range(4 if seed is None else 2):
            inputs = program.sequence().sample_arguments(launch, {})
            outputs = session.run(**inputs)
            for output, expected in reference(**inputs).items():
                np.testing.assert_array_equal(outputs[output], expected)


@needs_aiecc
@pytest.mark.parametrize("name", DESIGNS)
def test_aiecc_derives_the_same_binaries(name, tmp_path):
    assert_conforms(compiled(name)[0], tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_equal_numpy(seed):
    case = random_design(seed, device=("npu1", "npu2")[seed % 2])
    program = iron.compile(case.design)
    for order in (None, 1, 2):
        session = program.load(seed=order)
        for _ in range(2):
            outputs = session.run(**case.inputs)
            for name, expected in case.expected.items():
                np.testing.assert_array_equal(outputs[name], expected)


@pytest.mark.parametrize("route", ["neighbours", "dma", "link", "self"])
def test_initial_objects_start_a_feedback_loop(route):
    with Design("feedback") as design:
        xs, ys = ObjectFifo("xs", (2, 4), I32), ObjectFifo("ys", (2, 4), I32)
        start = np.arange(16, dtype=I32).reshape(2, 2, 4)
        back = ObjectFifo(
            "back", (2, 4), I32, init=start, via="dma" if route == "dma" else None, layout=iron.tiled(2, 2)
        )
        delayed = back.forward() if route == "link" else back

        @core
        def add():
            for _ in iron.range(3):
                with xs.consume() as x, delayed.consume() as old, ys.produce() as y:
                    y[:] = x + old
                    if route == "self":
                        with back.produce() as new:
                            new[:] = y

        if route != "self":
            mapper([ys], back, 3, lambda y: y)
        host(design, {xs: 3}, {ys: 3})
    program, history = iron.compile(design), list(start)
    for _ in range(6):
        for _ in range(3):
            history.append(history[-2] + 1)
        np.testing.assert_array_equal(program.run(xs=np.ones((3, 2, 4), I32))["ys"], history[-3:])


def test_neighbours_use_no_dma():
    program, _ = compiled("pipeline_over_all_cores-npu2")
    assert len(program.design.routes) < 8


@pytest.mark.parametrize(("device", "blocks"), [("npu1", [(4, 2), (2, 8), (4, 8)]), ("npu2", [(8, 2), (2, 8), (8, 8)])])
def test_matmul_operands_are_stored_in_the_multipliers_blocks(device, blocks):
    with Design("blocks", device=device) as design:
        accumulate(design, 1)
    program = iron.compile(design)
    a = np.arange(512, dtype=np.int16).reshape(32, 16)
    program.run(a=a, b=a.T, c=np.zeros((32, 32), I32))
    fifos = program.design.graph.fifos
    assert [(fifos[name].layout.rows, fifos[name].layout.cols) for name in ("a", "b", "new")] == blocks
    (actor,) = program.session()._array.backend._machine.cores
    stored = next(port for port in actor.ports if port.fifo == "a").flats[1]
    np.testing.assert_array_equal(stored, a[16:].reshape(-1, blocks[0][0], 8, 2).transpose(0, 2, 1, 3).ravel())


def pinned(address=8192, tile=(2, 4)):
    with Design("pinned", device="npu1") as design:
        xs = ObjectFifo("xs", (64,), I32)  # here
        staged, ys = xs.forward(tile=(1, 1), name="staged"), ObjectFifo("ys", (64,), I32)
        work = mapper([staged], ys, 5, lambda x: x + 1, tile=tile)
        host(design, {xs: 5}, {ys: 5})
        xs.pin("host", tile=(3, 0), channel=1)
        xs.pin(staged, channel=3, address=address * 4)
        staged.pin(work, channel=1, address=address)
        staged.set_depth(work, 3)
    return iron.compile(design)


def test_everything_can_be_pinned():
    program = pinned()
    assert (program.run(xs=np.ones((5, 64), I32))["ys"] == 2).all()
    first, second, _ = program.design.routes
    assert [str(channel) for channel in (first.source, *first.sinks, *second.sinks)] == [
        "shim (3, 0) MM2S 1",
        "memory tile (1, 1) S2MM 3",
        "core tile (2, 4) S2MM 1",
    ]
    addresses = {kind: [s.address for s in program.design.storage if s.tile.kind is kind] for kind in (MEM, CORE)}
    assert addresses[MEM] == [32768, 33024]
    assert {8192, 8448, 8704} < set(addresses[CORE])


def test_a_pin_that_cannot_be_met_is_refused():
    with pytest.raises(iron.DesignError, match="'staged' cannot have 768 bytes at address 0"):
        pinned(address=0)
    with pytest.raises(iron.DesignError, match=r"tile \(4, 2\) is not a core tile of npu1"):
        pinned(tile=(4, 2))
    with Design("twice") as design:
        xs, middle, ys = (ObjectFifo(name, (4,), I32) for name in ("xs", "middle", "ys"))
        mapper([xs], middle, 1, abs, tile=(0, 2), name="first")
        mapper([middle], ys, 1, abs, tile=(0, 2), name="second")
        host(design, {xs: 1}, {ys: 1})
    with pytest.raises(iron.DesignError, match=r"(?s)\(0, 2\) is pinned more than once.*'first'.*'second'"):
        iron.compile(design)


def test_buffers_are_spread_over_the_banks():
    program, _ = compiled("five_outputs-npu1_1col")
    assert {storage.address // 16384 for storage in program.design.storage} == {0, 1, 2, 3}


def test_an_order_that_depends_on_data_is_refused():
    with Design("undecided") as design:
        inputs = [ObjectFifo(name, (4,), I32) for name in ("flags", "left", "middle", "right")]
        ys = ObjectFifo("ys", (4,), I32)

        @core  # here
        def choose():
            with inputs[0].consume() as flag, ys.produce() as y:
                y[:] = 0
                for fifo in inputs[1:]:
                    with iron.when(flag[0]), fifo.consume() as x:
                        y += x

        host(design, dict.fromkeys(inputs, 1), {ys: 1})
    with refused("core 'choose'", "3 input DMA channels of 2", "'left'", "'middle'", "'right'", "undecided"):
        iron.compile(design)


def test_the_same_design_gives_the_same_bytes():
    first, second = (iron.compile(random_design(7, "npu1").design) for _ in range(2))
    assert first.files() == second.files()
