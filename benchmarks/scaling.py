"""How the compiler's time and memory grow when a design gets ten times as large, stage by stage.

python -m benchmarks.scaling [FAMILY ...]

The gallery's loops stay symbolic, so these designs are ones whose size the compiler has to follow.
"""

import gc
import sys
import tracemalloc
from collections.abc import Callable
from itertools import pairwise

import numpy as np

import iron
from benchmarks import stages
from iron import Design, ObjectFifo, core, runtime_sequence
from iron.library import Stream

_NOISE = 0.02
"""Seconds. A stage that takes less at the larger size is not reported."""


def shuffled(count: int) -> Design:
    """Transfers that do not fold."""
    with Design("shuffled") as design:
        rows, x = ObjectFifo("rows", (16,), np.int32), design.input("x", (count, 16), np.int32)
        with runtime_sequence():
            for row in np.random.default_rng(0).permutation(count):
                rows.fill(x[row])
            rows.drain(design.output("y", x.shape, np.int32))
    return design


def gathered(count: int) -> Design:
    """A gather, and a scatter into a tensor that is read back."""
    with Design("gathered") as design:
        ids, table = design.input("ids", (count,), np.int32), design.inout("table", (5000, 16), np.int32)
        Stream.load(design.input("x", (5000, 16), np.int32)[ids], (16,)).store(table[ids])
        Stream.load(table[ids], (16,)).store(design.output("y", (count, 16), np.int32))
    return design


def layers(count: int) -> Design:
    """Every trip waits for the one before, through host memory."""
    with Design("layers") as design:
        state, weights, new = (ObjectFifo(name, (16,), np.int32) for name in ("state", "weights", "new"))

        @core
        def layer() -> None:
            for _ in iron.range(count):
                with state.consume() as x, weights.consume() as w, new.produce() as y:
                    y[:] = x + w

        h, all_weights = design.inout("h", (16,), np.int32), design.input("w", (count, 16), np.int32)
        with runtime_sequence():
            for i in iron.range(count):
                state.fill(h)
                weights.fill(all_weights[i])
                new.drain(h)
    return design


def triangle(count: int) -> Design:
    """A loop whose length changes on every trip, in the core and in the host."""
    with Design("triangle") as design:
        keys, values, sums = (ObjectFifo(name, (16,), np.int32) for name in ("keys", "values", "sums"))
        queries = Stream.load(design.input("q", (count, 16), np.int32), (16,))

        @core
        def attend() -> None:
            for i in iron.range(count):
                with queries.consume() as q, sums.produce() as y:
                    y[:] = q
                    for _ in iron.range(i + 1):
                        with keys.consume() as key, values.consume() as value:
                            y += key * value

        k, v = (design.input(name, (count, 16), np.int32) for name in "kv")
        with runtime_sequence():
            for i in iron.range(count):
                keys.fill(k[: i + 1])
                values.fill(v[: i + 1])
            sums.drain(design.output("y", (count, 16), np.int32))
    return design


def multiplexed(count: int) -> Design:
    """Three outputs at unrelated rates."""
    with Design("multiplexed") as design:
        rates = {ObjectFifo(f"y{rate}", (16,), np.int32): rate for rate in (1, 17, 41)}

        @core
        def source() -> None:
            for _ in iron.range(count):
                for fifo, rate in rates.items():
                    for _ in iron.range(rate):
                        with fifo.produce() as y:
                            y[:] = rate

        with runtime_sequence():
            for fifo, rate in rates.items():
                fifo.drain(design.output(fifo.name, (count, rate, 16), np.int32))
    return design


def tensors(count: int) -> Design:
    """Many tensors, each written and then read."""
    with Design("tensors") as design:
        rows = ObjectFifo("rows", (16,), np.int32)
        chain = [design.scratch(f"t{number}", (16,), np.int32) for number in range(count)]
        with runtime_sequence():
            for source, target in pairwise(chain):
                rows.fill(source)
                rows.drain(target)
    return design


def cores(count: int) -> Design:
    """A pipeline."""
    with Design("cores") as design:
        stream = Stream.load(design.input("x", (8, 16), np.int32), (16,))
        for _ in range(count):
            stream = stream.map(lambda x: x + 1)
        stream.store(design.output("y", (8, 16), np.int32))
    return design


def stored(kibibytes: int) -> Design:
    """Weights in the memory tiles."""
    with Design("stored") as design:
        weights = np.ones((kibibytes, 256), np.int32)
        rows = ObjectFifo("weights", weights.shape, np.int32, init=[weights]).forward(shape=(256,))
        Stream(rows, kibibytes).store(design.output("y", weights.shape, np.int32))
    return design


FAMILIES: dict[Callable[[int], Design], int] = {
    shuffled: 1000,
    gathered: 300,
    layers: 300,
    triangle: 100,
    multiplexed: 500,
    tensors: 150,
    cores: 3,
    stored: 120,
}


def measure(family: Callable[[int], Design], size: int) -> dict[str, float]:
    """CPU seconds by stage, and the peak of bytes."""
    design = family(size)
    gc.collect()
    stages.seconds.clear()
    program = stages.timed("compile", iron.compile, design)
    stages.timed("image", lambda: program.xclbin)
    stages.timed("MLIR", lambda: program.mlir)
    seconds = dict(stages.seconds)
    tracemalloc.start()
    iron.compile(design).files()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds | {"memory": peak}


def main(*names: str) -> None:
    stages.instrument_pipeline()
    for family, size in FAMILIES.items():
        if not names or family.__name__ in names:
            iron.compile(family(size + 1)).files()  # Imports and templates.
            small, large = measure(family, size), measure(family, 10 * size)
            ratios = [f"{stage} {large[stage] / small[stage]:.1f}x" for stage in large if large[stage] > _NOISE]
            print(f"{family.__name__} at {10 * size} takes {large['compile']:.2f} s: {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
