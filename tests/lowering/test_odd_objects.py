"""Between cores, a FIFO's objects need not be whole words."""

import numpy as np
import pytest
from peer import assert_conforms, derive, needs_aiecc
from support import I32, host, refused

import iron
from iron import Design, ObjectFifo, core


def delay(device, size, via):
    """The second core gets each row one step late, after a row of sevens."""
    with Design("odd", device=device) as design:
        xs, ys = ObjectFifo("xs", (40,), np.uint8), ObjectFifo("ys", (1,), I32)
        middle = ObjectFifo("middle", (size,), np.uint8, init=[7], via=via)

        @core
        def crop():
            for _ in iron.range(3):
                with xs.consume() as x, middle.produce() as y:
                    y[:] = x[:size]

        @core
        def total():
            for _ in iron.range(3):
                with middle.consume() as x, ys.produce() as y:
                    y[:] = x.sum()

        host(design, {xs: 3}, {ys: 3})
    return iron.compile(design)


@pytest.mark.parametrize("backend", ["sim", "vliw"])
@pytest.mark.parametrize(("device", "size", "via"), [("npu1", 37, None), ("npu2", 1, "dma"), ("npu2", 38, "dma")])
def test_objects_between_cores_may_end_inside_a_word(device, size, via, backend):
    rows = np.arange(120, dtype=np.uint8).reshape(3, 40)
    sums = delay(device, size, via).run(xs=rows, backend=backend)["ys"]
    assert sums.ravel().tolist() == [7 * size, *rows[:2, :size].sum(1)]


def test_they_can_queue_in_a_memory_tile():
    with Design("queue") as design:
        early, late, ys = ObjectFifo("early", (3,), np.int8), ObjectFifo("late", (1,), I32), ObjectFifo("ys", (1,), I32)

        @core
        def first():
            for i in iron.range(100):
                with early.produce() as y:
                    y[:] = i
            with late.produce() as y:
                y[:] = 1

        @core
        def second():
            with late.consume() as start, ys.produce() as y:
                y[:] = start
                for _ in iron.range(100):
                    with early.consume() as x:
                        y += x.sum()

        host(design, drains={ys: 1})
    program = iron.compile(design)
    assert program.design.links
    assert program.run()["ys"].item() == 1 + 3 * sum(range(100))


def test_a_link_needs_whole_words():
    with refused("6 bytes", "whole 4-byte words"), Design("link"):
        ObjectFifo("xs", (3,), np.int16).forward()  # here


@needs_aiecc
def test_aiecc_derives_the_same_binaries(tmp_path):
    program = delay("npu1", 37, "dma")
    assert_conforms(program, tmp_path)
    assert derive(program.logical_mlir, tmp_path)[0]
