"""What the timing model says about three choices, and how long profiling and tuning take.

python -m benchmarks.timing_effects
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

import iron
from iron import Design, ObjectFifo, core, runtime_sequence
from iron.report.quantities import si


def pipeline(objects: int, size: int = 1024, depth: int = 2, passes: int = 1) -> Design:
    """One core that makes so many passes over each object, fed by a plain loop."""
    with Design("pipeline", device="npu1") as design:
        xs, ys = (ObjectFifo(name, (size,), np.int16, depth) for name in ("xs", "ys"))

        @core
        def add() -> None:
            for _ in iron.range(objects):
                with xs.consume() as x, ys.produce() as y:
                    y[:] = x + 1
                    for _ in iron.range(passes - 1):
                        y[:] = y + x

        source, sink = (
            design.input("source", (objects, size), np.int16),
            design.output("sink", (objects, size), np.int16),
        )
        with runtime_sequence():
            for i in iron.range(objects):
                xs.fill(source[i])
                ys.drain(sink[i])
    return design


def effects() -> None:
    small = iron.library.matmul(256, 256, 256, dtype=np.int16, out_dtype=np.int32, device="npu1")
    programs = {
        "depth 1": iron.compile(pipeline(1024, depth=1, passes=3)),
        "depth 2": iron.compile(pipeline(1024, depth=2, passes=3)),
        "naive control code": iron.compile(pipeline(1024), optimize=False),
        "folded control code": iron.compile(pipeline(1024)),
        "cores loaded for each launch": iron.compile(small, loop_cores=False),
        "resident cores": iron.compile(small),
    }
    for name, program in programs.items():
        profile = program.profile()
        print(f"{name:30} an estimated {si(profile.seconds, 's'):8} limit: {profile.limit}")


def seconds(action: Callable[[], object]) -> float:
    """Of processor time, in this process and those that it waits for."""
    start = sum(os.times()[:4])
    action()
    return sum(os.times()[:4]) - start


def speed() -> None:
    matmul = partial(iron.library.matmul, 2048, 2048, 2048, dtype=iron.bfloat16, out_dtype=np.float32)
    python = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    unit = min(seconds(lambda: python([sys.executable, "-c", "import numpy"])) for _ in range(3))
    defines = [f"-D{define}" for define in ("m=2048", "k=2048", "n=2048", "dtype=bf16", "out_dtype=f32")]
    sides = (16, 32, 64, 96, 128)
    space: dict[str, Sequence[object]] = {
        "tile": list(product(sides, (16, 32, 64, 128), sides)),
        "device": ["npu1", "npu2"],
    }
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "iron", "profile", "iron.library:matmul", *defines, "-o", output]
        times = {
            "profile() of a 2048-cubed matmul": min(seconds(iron.compile(matmul()).profile) for _ in range(3)),
            "iron profile -o of the same": min(seconds(lambda: python(command)) for _ in range(3)),
            "tune() of it over 200 points": seconds(lambda: print(f"\n{iron.tune(matmul, space).table(3)}\n")),
        }
    for name, taken in times.items():
        print(f"{name:35} {taken:6.2f} s of processor time, {taken / unit:5.1f} times `python -c 'import numpy'`")


if __name__ == "__main__":
    effects()
    speed()
