"""The speed of the instruction simulator, in core cycles for each second of CPU time.

python -m benchmarks.instruction_simulator

IRON_BINARIES adds other people's images. Each row is measured in two new processes that share an empty cache.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import iron
from benchmarks.measure import ENVIRONMENT, ms, output_of, print_table
from iron.ir.dtypes import Array

# The image and the control code as patterns under IRON_BINARIES, and the bytes of each buffer.
FOREIGN = {
    "int16 GEMM 512³, npu1, by Peano": ("gemm-512-4col.xclbin", "gemm-512-4col.insts.txt", [1 << 19, 1 << 19, 1 << 20]),
    "attention, npu2, by Peano": ("*_fusion_build/final.xclbin", "*_fusion_build/insts.bin", [1 << 17] * 4),
}
OURS: dict[str, tuple[str, int, type[np.generic], type[np.generic]]] = {
    "int8 GEMM 1024³, npu2": ("npu2", 1024, np.int8, np.int32),
    "bfloat16 GEMM 512³, npu1": ("npu1", 512, iron.bfloat16, np.float32),
}


def launch_of(name: str) -> tuple[bytes, bytes, list[Array]]:
    if name in FOREIGN:
        *patterns, sizes = FOREIGN[name]
        image, code = (next(Path(os.environ["IRON_BINARIES"]).rglob(str(each))).read_bytes() for each in patterns)
        return image, code, [np.full(size, 60, np.uint8) for size in sizes]
    device, size, dtype, wide = OURS[name]
    program = iron.compile(iron.library.matmul(size, size, size, dtype=dtype, out_dtype=wide, device=device))
    return program.xclbin, program.control_code, [np.ones(t.shape, t.dtype) for t in program.design.graph.tensors]


def measure(name: str) -> None:
    """Print the cores, their cycles, and the seconds of the first and the second `replay` in this process."""
    arguments, seconds = launch_of(name), []
    for _ in range(2):
        start = time.process_time()
        cycles = iron.sim.replay(*arguments).cycles
        seconds.append(time.process_time() - start)
    print(json.dumps([len(cycles), sum(cycles.values()), *seconds]))


def rows() -> Iterator[list[object]]:
    for name in [*(FOREIGN if "IRON_BINARIES" in os.environ else ()), *OURS]:
        with tempfile.TemporaryDirectory() as cache:
            ENVIRONMENT["IRON_CACHE"] = cache
            command = [sys.executable, "-m", "benchmarks.instruction_simulator", name]
            (cores, cycles, cold, _), (_, _, first, again) = (json.loads(output_of(command)) for _ in range(2))
        rates = [f"{cycles / seconds / 1e6:.1f} ({ms(seconds)} ms)" for seconds in (cold, first, again)]
        yield [name, cores, f"{cycles:,}", *rates]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    else:
        header = ["Image", "Cores", "Cycles of all", "Empty cache", "New process", "Again"]
        print_table("Millions of core cycles a second, for a whole replay", header, rows())
