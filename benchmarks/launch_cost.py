"""The host's own time for a launch with a new position or new indices, beside that for a new size.

The back end is replaced by one that only patches the control code, as the hardware's does before it calls the driver.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np

import iron
from iron import Design, ObjectFifo, Parameter, runtime_sequence
from iron.ir.dtypes import Array
from iron.library import Stream
from iron.runtime.backend import Job
from iron.runtime.hardware.interface import CodeBuffers

LAUNCHES, LAYERS, CAPACITY, TOKENS, WORDS = 200, 10_000, 512, 512, 49152
STEPS = 400


class HostBuffer:
    """Stands for a buffer of the device. Its flushes, which are the driver's work, do nothing."""

    def __init__(self, nbytes: int) -> None:
        self.memory: Array = np.zeros(nbytes, np.uint8)

    def upload(self) -> None: ...
    def download(self) -> None: ...
    def free(self) -> None: ...


class PatchingOnly:
    """A back end that runs nothing."""

    def __init__(self, program: iron.Program) -> None:
        self.buffers: Sequence[Array] = list(program.arguments.views(program.arguments.pack()).values())
        self._code = CodeBuffers(HostBuffer)

    def launch(self, job: Job, progress: object) -> None:
        self._code.holding(job)

    def reset(self) -> None:
        """It holds no state."""

    def close(self) -> None:
        """It holds nothing."""


def caches() -> Design:
    """Writes rows into a ring buffer for each layer. The layers are shuffled, so that each has a descriptor."""
    with Design("caches") as design:
        position, count = Parameter("position", np.int32, (0, 10**6)), Parameter("count", np.int32, (1, LAUNCHES))
        rows, cache = ObjectFifo("rows", (16,), np.int32), design.scratch("cache", (LAYERS, 1024, 16), np.int32)
        row = design.input("row", (16,), np.int32).broadcast_to((LAUNCHES, 16))
        with runtime_sequence():
            for layer in np.random.default_rng(0).permutation(LAYERS):
                rows.fill(row[:count])
                rows.drain(cache[layer, position % CAPACITY : position % CAPACITY + count])
    return design


def model() -> Design:
    """Each step is given the position as an offset, as a number for its core, and in a view."""
    with Design("append") as append:
        first, bias = Parameter("first", np.int32, (0, STEPS * CAPACITY - 1)), Parameter("bias", np.int32)
        table = append.input("table", (STEPS * CAPACITY, 16), np.int32)
        Stream.whole(table[first]).map(lambda row: row + bias.read()).store(append.output("row", (16,), np.int32))
    with Design("model") as design:
        position = Parameter("position", np.int32, (0, CAPACITY - 1))
        table = design.constant("table", np.ones(table.shape, np.int32))
        cache = design.scratch("cache", (STEPS, CAPACITY, 16), np.int32)
        for step in range(STEPS):
            start = step * CAPACITY + position
            design.call(append, table=table, row=cache[step, position], first=start, bias=position + step)
    return design


def embedding() -> Design:
    with Design("embedding") as design:
        rows = ObjectFifo("rows", (64,), np.int16)
        table = design.constant("table", np.ones((WORDS, 64), np.int16))
        with runtime_sequence():
            rows.fill(table[design.input("ids", (TOKENS,), np.int32)])
            rows.drain(design.output("y", (TOKENS, 64), np.int16))
    return design


def report(what: str, program: iron.Program, launches: int, arguments: Callable[[int], dict[str, object]]) -> None:
    session = iron.Session(program.lowered, program.sequences, PatchingOnly(program), "none", 0)
    first, *rest = [arguments(number) for number in range(launches + 1)]
    session.run(**first)
    start = time.process_time()
    for each in rest:
        session.run(**each)
    micros = (time.process_time() - start) / launches * 1e6
    code = program.sequence().job(first).code
    print(f"{what:<16} {micros:9.0f} us, with {len(code.patched_words())} patched words in {len(code.data)} bytes")


def main() -> None:
    program, row, random = iron.compile(caches()), np.ones(16, np.int32), np.random.default_rng(0)
    report("a new position", program, LAUNCHES, lambda n: {"row": row, "position": 37 * n, "count": 1})
    report("a new size", program, 1, lambda n: {"row": row, "position": 0, "count": n + 2})
    report(f"{STEPS} steps", iron.compile(model()), LAUNCHES, lambda n: {"position": n})
    program = iron.compile(embedding())
    report("new indices", program, LAUNCHES, lambda n: {"ids": random.integers(WORDS, size=TOKENS, dtype=np.int32)})


if __name__ == "__main__":
    main()
