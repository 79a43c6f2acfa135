"""Designs that differ between the two flows, or that call external kernels."""

import numpy as np

import iron
from iron import Design, ExternalKernel, In, ObjectFifo, Out, Parameter, core, runtime_sequence


def many_arguments(device="npu2", count=8):
    """`out = gain * (each input from element start on)`, with the output last among the arguments."""
    with Design("many", device=device) as design:
        gain, start = Parameter("gain", np.int32), Parameter("start", np.int32, bounds=(0, 16))
        xs, ys = ObjectFifo("xs", (16,), np.int32), ObjectFifo("ys", (16,), np.int32)

        @core
        def multiply():
            factor = gain.read()
            for _ in iron.range(count - 1):
                with xs.consume() as x, ys.produce() as y:
                    y[:] = x * factor

        inputs = [design.input(f"in{i}", (32,), np.int32) for i in range(count - 1)]
        out = design.output("out", (count - 1, 16), np.int32)
        with runtime_sequence():
            for tensor in inputs:
                xs.fill(tensor[start : start + 16])
            ys.drain(out)
    return design


def running_sum(device="npu2", persistent=False):
    """The running sum of the first `rows` rows, which carries on from the last launch if it is persistent."""
    with Design("sum", device=device) as design:
        rows = Parameter("rows", np.int32, bounds=(1, 64))
        xs, ys = ObjectFifo("xs", (8,), np.int32), ObjectFifo("ys", (8,), np.int32)

        @core
        def add():
            total = iron.local((8,), np.int32, persistent=persistent)
            for _ in iron.range(rows.read()):
                with xs.consume() as x, ys.produce() as y:
                    total[:] = total + x
                    y[:] = total

        src, dst = design.input("src", (64, 8), np.int32), design.output("dst", (64, 8), np.int32)
        with runtime_sequence():
            for i in iron.range(rows):
                xs.fill(src[i])
                ys.drain(dst[i])
    return design


def two_sequences(device="npu2"):
    """`gain * a`, or `-gain * b`, each with arguments past the fifth."""
    with Design("two", device=device) as design:
        gain = Parameter("gain", np.int16)
        xs, ys = ObjectFifo("xs", (8,), np.int16), ObjectFifo("ys", (8,), np.int16)

        @core
        def multiply():
            with xs.consume() as x, ys.produce() as y:
                y[:] = x * gain.read()
                with iron.when(iron.launched("minus b")):
                    y[:] = -y

        for i in range(4):
            design.input(f"unused{i}", (2,), np.int16)
        for name, source in (("main", "a"), ("minus b", "b")):
            tensors = design.input(source, (8,), np.int16), design.output(f"{source}_out", (8,), np.int16)
            with runtime_sequence(name):
                xs.fill(tensors[0])
                ys.drain(tensors[1])
    return design


def calling(*kernels, device="npu2", stack=None):
    """Each kernel in turn reads an object of 16 int32 and writes the next."""
    with Design("calling", device=device) as design:
        xs, ys = ObjectFifo("xs", (16,), np.int32), ObjectFifo("ys", (16,), np.int32)

        @core(stack=stack)
        def caller():
            with xs.consume() as x, ys.produce() as y:
                stages = [x, *(iron.local((16,), np.int32) for _ in kernels[1:]), y]
                for kernel, source, target in zip(kernels, stages, stages[1:], strict=False):
                    kernel(source, target)

        with runtime_sequence():
            xs.fill(design.input("src", (16,), np.int32))
            ys.drain(design.output("dst", (16,), np.int32))
    return design


def unary(name, source, **options):
    return ExternalKernel(name, source, [In((16,), np.int32), Out((16,), np.int32)], **options)


ROWS = np.arange(512, dtype=np.int32).reshape(64, 8)


def summed(rows):
    """What `running_sum` gives for so many of `ROWS`."""
    return np.concatenate([ROWS[:rows].cumsum(0), np.zeros((64 - rows, 8))])
