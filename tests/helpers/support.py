"""Small tools that many tests use."""

import linecache
from contextlib import contextmanager

import numpy as np
import pytest

import iron
from iron import Design, ObjectFifo, core, runtime_sequence
from iron.device.descriptor import Descriptor
from iron.device.registers import QUEUE, registers_of, split_address
from iron.device.tiles import SHIM
from iron.formats import txn
from iron.ir import pattern

I32 = np.int32


@contextmanager
def refused(*words, kind=iron.DesignError):
    """Expect an error that has all the words, and that points at a line marked `# here` if it points anywhere."""
    with pytest.raises(kind) as caught:
        yield caught
    text = str(caught.value)
    assert [word for word in words if word not in text] == [], text
    assert text.startswith(f"{caught.value.at}: "), text
    assert "# here" in linecache.getline(*caught.value.at), text


def host(design, fills=None, drains=None):
    """One tensor and one transfer for each FIFO, given as {fifo: objects}. Tensors are named like their FIFOs."""
    with runtime_sequence():
        for fifo, count in (fills or {}).items():
            fifo.fill(design.input(fifo.name, (count, *fifo.shape), fifo.dtype))
        for fifo, count in (drains or {}).items():
            fifo.drain(design.output(fifo.name, (count, *fifo.shape), fifo.dtype))


def one_core(body, x, out_shape=None, out_dtype=None, device="npu2"):
    """Run `body(x, y)` on one object."""
    with Design("one core", device=device) as design:
        xs, ys = ObjectFifo("xs", x.shape, x.dtype), ObjectFifo("ys", out_shape or x.shape, out_dtype or x.dtype)

        @core
        def work():
            with xs.consume() as a, ys.produce() as b:
                body(a, b)

        host(design, {xs: 1}, {ys: 1})
    return iron.compile(design).run(xs=x[None])["ys"][0]


def shim_traffic(control_code):
    """Read back from the bytes: for each channel, the (argument, word) of every word in order, and the counts."""
    words, arguments, counters, moved = {}, {}, {}, {}
    counts = {"pushes": 0, "waits": 0}
    for op in txn.decode(control_code).ops:
        counts["waits"] += isinstance(op, txn.Sync)
        if not isinstance(op, txn.BlockWrite | txn.AddressPatch | txn.Write):
            continue
        tile, offset = split_address(op.address)
        if tile.kind is not SHIM:
            continue
        bank, number, _ = registers_of(SHIM)[offset]
        if isinstance(op, txn.BlockWrite):
            for i in range(len(op.data) // 8):
                words[tile, number + i], counters[tile, number + i] = op.data[8 * i : 8 * i + 8], 0
        elif isinstance(op, txn.AddressPatch):
            arguments[tile, number] = op.argument, op.offset % (1 << 31) // 4
        elif bank.name.endswith("_queue"):
            task, sequence = QUEUE.unpack([op.value]), moved.setdefault((tile, bank.name[:4], number), [])
            counts["pushes"] += 1
            for _ in range(task["repeat"]):
                bd = task["bd"]
                while bd is not None:
                    descriptor, (argument, base) = Descriptor.decode(SHIM, words[tile, bd]), arguments[tile, bd]
                    wrap, step, _ = descriptor.iteration
                    run = pattern.addresses(descriptor.dims, base + counters[tile, bd] % wrap * step)
                    sequence.append(np.stack([np.full(descriptor.length, argument), run[: descriptor.length]], 1))
                    counters[tile, bd], bd = counters[tile, bd] + 1, descriptor.next
    return {channel: np.concatenate(runs) for channel, runs in moved.items()}, counts


def descriptors_of(program, direction):
    return sum(c.descriptors for c in program.sequence().code.program.channels if c.channel.direction.name == direction)
