"""The mistakes that people make on these NPUs, numbered as in the outside list of them.

P16 is with the external kernels, and P18's generated code with the kernel back ends.
"""

import random

import numpy as np
import pytest
from support import I32, descriptors_of, host, one_core, refused

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence


def add_one(xs, ys, count):
    @core
    def increment():
        for _ in iron.range(count):
            with xs.consume() as x, ys.produce() as y:
                y[:] = x + 1


def partial_object(n):
    with Design("p1") as design:
        xs, ys = ObjectFifo("xs", (64,), I32), ObjectFifo("ys", (64,), I32)
        add_one(xs.forward(), ys, n // 64)
        back = ys.forward()
        with runtime_sequence():
            xs.fill(design.input("a", (n,), I32))  # here
            back.drain(design.output("b", (n,), I32))
    return iron.compile(design)


def test_p1_partial_object():
    with refused("'xs'", "200", "64", "8 left over"):
        partial_object(200)
    assert partial_object(192).run(a=np.arange(192, dtype=I32))["b"].tolist() == list(range(1, 193))


def skip_connection(depth, n=8, size=256, device="npu2"):
    with Design("p2", device=device) as design:
        xs, sums, out = (ObjectFifo(name, (size,), I32) for name in ("xs", "sums", "out"))

        @core
        def b():
            with sums.produce() as total:
                total[:] = 0
                for _ in iron.range(n):
                    with xs.consume() as x:  # here
                        total += x

        @core
        def c():
            with sums.consume() as first, out.produce() as total:
                total[:] = first
                for _ in iron.range(n):
                    with xs.consume() as x:
                        total += x

        if depth:
            xs.set_depth(c, depth)
        host(design, {xs: n}, {out: 1})
    return iron.compile(design)


@pytest.mark.parametrize("depth", [2, 7])
def test_p2_skip_connection_is_refused(depth):
    with refused("broadcast 'xs'", "core 'c' waits for 1 object of 'sums'", "core 'b'", "depth 8 at core 'c'"):
        skip_connection(depth)


@pytest.mark.parametrize(("depth", "n"), [(8, 8), (None, 8), (None, 40), (None, 100), (None, 300)])
def test_p2_skip_connection_runs(depth, n):
    program = skip_connection(depth, n)
    for _ in range(2):
        assert (program.run(xs=np.ones((n, 256), I32))["out"] == 2 * n).all()


def test_p2_beyond_all_memory_is_refused():
    with pytest.raises(iron.DesignError, match="'xs' needs depth 100000 at core 'c'"):
        skip_connection(None, 100_000)


def crossed_broadcasts(n, depth):
    with Design("p3") as design:
        x, w = ObjectFifo("x", (256,), I32, depth), ObjectFifo("w", (256,), I32, depth)
        outs = [ObjectFifo(f"out{i}", (256,), I32) for i in range(2)]
        for out, order in zip(outs, ((x, w), (w, x)), strict=True):

            @core(name=f"{order[0].name}_first")
            def _():
                with out.produce() as total:
                    total[:] = 0
                    for fifo in order:
                        for _ in iron.range(n):
                            with fifo.consume() as value:  # here
                                total += value

        host(design, {x: n, w: n}, dict.fromkeys(outs, 1))
    return iron.compile(design)


@pytest.mark.parametrize("n", [4, 5])
def test_p3_crossed_broadcasts_run(n):
    program = crossed_broadcasts(n, depth=n)
    outputs = program.run(x=np.full((n, 256), 1, I32), w=np.full((n, 256), 2, I32))
    assert all((out == 3 * n).all() for out in outputs.values())
    assert program.unchecked == []


def test_p3_crossed_broadcasts_are_refused():
    with refused("core 'x_first' waits for 1 object of 'x'", "core 'w_first' waits for 1 object of 'w'", "depth 5"):
        crossed_broadcasts(5, depth=4)


def sliding_window(depth, finish=True):
    with Design("p4") as design:
        rows, sums = ObjectFifo("rows", (16,), I32, depth), ObjectFifo("sums", (16,), I32)

        @core
        def slide():
            for _ in iron.range(6):
                a, b, c = rows.acquire(3)  # here
                with sums.produce() as y:
                    y[:] = a + b + c
                rows.release(1)
            if finish:
                rows.release(2)

        host(design, {rows: 8}, {sums: 6})
    return iron.compile(design)


@pytest.mark.parametrize("depth", [4, 3, None])
def test_p4_sliding_window(depth):
    program = sliding_window(depth)
    for _ in range(4):
        sums = program.run(rows=np.arange(8, dtype=I32).repeat(16).reshape(8, 16))["sums"]
        assert sums.T.tolist() == [[3, 6, 9, 12, 15, 18]] * 16


def test_p4_is_refused():
    with refused("window of 3", "depth 2"):
        sliding_window(2)
    with refused("2 objects of 'rows'", "carried into the next launch"):
        sliding_window(4, finish=False)


def doubler(loop=None):
    with Design("p5") as design:
        xs, ys = ObjectFifo("xs", (16,), I32), ObjectFifo("ys", (16,), I32)

        @core(loop=loop)
        def double():
            with xs.consume() as x, ys.produce() as y:
                y[:] = x * 2

        host(design, {xs: 1}, {ys: 1})
    return design


def test_p5_second_call():
    program = iron.compile(doubler())
    assert [set(program.run(xs=np.full((1, 16), i, I32))["ys"].flat) for i in (1, 2, 3)] == [{2}, {4}, {6}]


@pytest.mark.parametrize(("loop", "loop_cores"), [(False, True), (None, False)])
def test_p5_run_once(loop, loop_cores):
    program, ones = iron.compile(doubler(loop), loop_cores=loop_cores), np.ones((1, 16), I32)
    assert (program.run(xs=ones)["ys"] == 2).all()
    with refused("core 'double'", "finished", kind=iron.LaunchError):
        program.run(xs=ones)  # here
    assert (program.load().run(xs=ones)["ys"] == 2).all()


def early_wait(wait):
    with Design("p6") as design:
        a, b, s, d = (ObjectFifo(name, (64,), I32) for name in "absd")

        @core
        def both():
            with a.consume() as x, b.consume() as y, s.produce() as total, d.produce() as difference:
                total[:], difference[:] = x + y, x - y

        with runtime_sequence():
            a.fill(design.input("a", (64,), I32))
            collected = s.drain(design.output("s", (64,), I32))
            if wait:
                collected.wait()  # here
            b.fill(design.input("b", (64,), I32))
            d.drain(design.output("d", (64,), I32))
    return iron.compile(design)


def test_p6_early_wait():
    outputs = early_wait(False).run(a=np.full(64, 5, I32), b=np.full(64, 3, I32))
    assert (set(outputs["s"]), set(outputs["d"])) == ({8}, {2})
    with refused("wait()", "fill of 'b' waits for the host's drain of 's'"):
        early_wait(True)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("collect_last", [False, True])
def test_p7_full_queue(collect_last, optimize):
    order = [3, 0, 9, 1, 12, 5, 13, 2, 7, 11, 4, 10, 6, 8]
    with Design("p7") as design:
        xs, ys = ObjectFifo("xs", (256,), I32), ObjectFifo("ys", (256,), I32)
        add_one(xs, ys, 14)
        a, b = design.input("a", (14, 256), I32), design.output("b", (3584,), I32)
        with runtime_sequence():
            if not collect_last:
                ys.drain(b)
            for block in order:
                xs.fill(a[block])
            if collect_last:
                ys.drain(b)
    values = np.arange(3584, dtype=I32).reshape(14, 256)
    out = iron.compile(design, optimize=optimize).run(a=values)["b"]
    np.testing.assert_array_equal(out, values[order].ravel() + 1)
    assert (out[0], out[3583]) == (769, 2304)


@pytest.mark.parametrize("optimize", [True, False])
def test_p8_repeated_send(optimize):
    with Design("p8", device="npu1_1col") as design:
        rows, cols, dots = ObjectFifo("rows", (16,), I32), ObjectFifo("cols", (16,), I32), ObjectFifo("dots", (1,), I32)

        @core
        def dot():
            for _ in iron.range(16):
                with rows.consume() as x:
                    for _ in iron.range(16):
                        with cols.consume() as y, dots.produce() as z:
                            z[0] = (x * y).sum()

        a, b, c = design.input("a", (16, 16), I32), design.input("b", (16, 16), I32), design.output("c", (16, 16), I32)
        with runtime_sequence():
            rows.fill(a)
            for _ in range(16):
                cols.fill(b)
            dots.drain(c)
    counts = np.arange(1, 17, dtype=I32)
    matrix = counts.repeat(16).reshape(16, 16)
    np.testing.assert_array_equal(
        iron.compile(design, optimize=optimize).run(a=matrix, b=matrix)["c"], 16 * np.outer(counts, counts)
    )


@pytest.mark.parametrize("third", ["memory tile", "neighbour"])
def test_p9_third_input(third):
    with Design("p9") as design:
        inputs = [ObjectFifo(name, (32, 32), np.int16) for name in "abc"]
        staged, out = [fifo.forward() for fifo in inputs], ObjectFifo("out", (32, 32), np.int16)
        if third == "neighbour":
            source, staged[2] = staged[2], ObjectFifo("shared", (32, 32), np.int16)

            @core
            def relay():
                with source.consume() as x, staged[2].produce() as y:
                    y[:] = x

        @core
        def add():
            with staged[0].consume() as a, staged[1].consume() as b, staged[2].consume() as c, out.produce() as y:
                y[:] = a + b + c

        host(design, dict.fromkeys(inputs, 1), {out: 1})
    program = iron.compile(design)
    assert (program.run(**{n: np.full((1, 32, 32), i, np.int16) for i, n in enumerate("abc", 1)})["out"] == 6).all()
    assert ("shared (shared memory)" in program.report) == (third == "neighbour")
    assert ("share a connection" in program.report) == (third == "memory tile")


def descriptor_halves(pin):
    with Design("p10") as design:
        xs = ObjectFifo("xs", (16,), I32, depth=13)
        ys = xs.forward(name="ys")  # here
        if pin:
            xs.pin(ys, channel=0)
            ys.pin(xs, channel=0)
        host(design, {xs: 26}, {ys: 26})
    return iron.compile(design)


def test_p10_descriptor_halves():
    values = np.arange(416, dtype=I32).reshape(26, 16)
    np.testing.assert_array_equal(descriptor_halves(False).run(xs=values)["ys"], values)
    with refused("26 buffer descriptors", "even channels", "of 24"):
        descriptor_halves(True)


def passed_through(length, dtype, select, count):
    with Design("pass") as design:
        xs = ObjectFifo("xs", (count,), dtype)
        ys = xs.forward()
        with runtime_sequence():
            xs.fill(select(design.input("a", (length,), dtype)))  # here
            ys.drain(design.output("b", (count,), dtype))
    return iron.compile(design)


def test_p11_inner_stride():
    assert passed_through(24, I32, lambda a: a[::3], 8).run(a=np.arange(24, dtype=I32))["b"].tolist() == [
        *range(0, 24, 3)
    ]
    with refused("1-byte runs", "4-byte words"):
        passed_through(24, np.int8, lambda a: a[::3], 8)


def test_p12_long_stride():
    program = passed_through(1_048_644, I32, lambda a: a.strided(0, (2, 64), (1_048_580, 1)), 128)
    out = program.run(a=np.arange(1_048_644, dtype=I32))["b"]
    assert out.tolist() == [*range(64), *range(1_048_580, 1_048_644)]
    assert descriptors_of(program, "MM2S") == 2
    for dtype, stride in ((I32, 1_048_576), (iron.bfloat16, 2_097_152)):
        program = passed_through(stride + 64, dtype, lambda a: a.strided(0, (2, 64), (stride, 1)), 128)
        assert descriptors_of(program, "MM2S") == 1


def byte_offset(offset):
    with Design("p13") as design:
        ys = ObjectFifo("ys", (8,), np.int8)

        @core
        def sevens():
            with ys.produce() as y:
                y[:] = 7

        out = design.output("out", (32,), np.int8)
        with runtime_sequence():
            ys.drain(out[offset : offset + 8])  # here
    return iron.compile(design)


def test_p13_byte_offset():
    assert byte_offset(4).run()["out"].tolist() == [0] * 4 + [7] * 8 + [0] * 20
    with refused("offset of 1 bytes", "4-byte alignment"):
        byte_offset(1)
    with refused("ends at 36", "size 32"):
        byte_offset(28)


def detour(device):
    with Design("p14", device=device) as design:
        parts = [ObjectFifo(f"part{i}", (16,), I32) for i in range(5)]
        for row, own in enumerate(([0], [1], [2], [3, 4]), 2):

            @core(tile=(0, row))
            def source():
                for i in own:
                    with parts[i].produce() as y:  # here
                        y[:] = i + 1

        host(design, drains={ObjectFifo.join(parts, tile=(0, 1), name="all"): 1})
    return iron.compile(design)


def test_p14_detour():
    assert detour("npu1").run()["all"].ravel().tolist() == np.arange(1, 6).repeat(16).tolist()
    with refused("5 streams", "(0, 2) to (0, 1)", "carries 4", *(f"'part{i}'" for i in range(5))):
        detour("npu1_1col")


def memory_full(width):
    with Design("p15") as design:
        xs, ys = ObjectFifo("xs", (64, width), I32, 2), ObjectFifo("ys", (64, width), I32, 2)

        @core(stack=1024)  # here
        def copy():
            for _ in iron.range(3):
                with xs.consume() as x, ys.produce() as y:
                    y[:] = x

        host(design, {xs: 3}, {ys: 3})
    return iron.compile(design)


def test_p15_memory_full():
    with refused("66560 bytes", "65536", "1024 too many", "1024 for the stack", "32768 for FIFO 'xs'", "FIFO 'ys'"):
        memory_full(64)
    values = np.arange(3 * 64 * 60, dtype=I32).reshape(3, 64, 60)
    np.testing.assert_array_equal(memory_full(60).run(xs=values)["ys"], values)


@pytest.mark.parametrize(("device", "flow"), [("npu1", None), ("npu2", "xclbin"), ("npu2", "elf")])
def test_p17_parameter_race(device, flow):
    with Design("p17", device=device) as design:
        k, xs, ys = Parameter("k", I32), ObjectFifo("xs", (16,), I32), ObjectFifo("ys", (16,), I32)

        @core
        def times():
            factor = k.read()
            with xs.consume() as x, ys.produce() as y:
                y[:] = x * factor

        host(design, {xs: 1}, {ys: 1})
    program = iron.compile(design, flow=flow)
    for seed in (None, *range(20)):
        session = program.load(seed=seed)
        results = [set(session.run(xs=np.full((1, 16), 2, I32), k=k)["ys"].flat) for k in (3, 5, -7, 3, 4)]
        assert results == [{6}, {10}, {-14}, {6}, {8}]


def test_p18_rounding():
    pairs = np.array([[1.0, -1.0] * 16, [0.005859375, -0.001953125] * 16], iron.bfloat16)

    def add(x, y):
        y[0] = x[0] + x[1]
        y[1] = (x[0].astype(np.float32) + x[1]).astype(iron.bfloat16, rounding="floor")

    assert one_core(add, pairs).astype(float).tolist() == [[1.0078125, -1.0] * 16, [1.0, -1.0078125] * 16]


def long_sequence(transfers):
    """Every core has its own FIFO each way, which is twice what the shims have channels for."""
    blocks = transfers // 2
    with Design("p19") as design:
        a, b = design.input("a", (blocks, 256), I32), design.output("b", (blocks, 256), I32)
        lanes = [(ObjectFifo(f"in{i}", (256,), I32), ObjectFifo(f"out{i}", (256,), I32)) for i in range(32)]
        for xs, ys in lanes:

            @core
            def copy():
                for _ in iron.range(blocks // 32):
                    with xs.consume() as x, ys.produce() as y:
                        y[:] = x

        with runtime_sequence():
            for turn, block in enumerate(random.Random(19).sample(range(blocks), blocks)):
                lanes[turn % 32][0].fill(a[block])
                lanes[turn % 32][1].drain(b[block])
    return design


def test_p19_long_sequence():
    values = np.arange(2048 * 256, dtype=I32).reshape(2048, 256)
    np.testing.assert_array_equal(iron.compile(long_sequence(4096)).run(a=values)["b"], values)
