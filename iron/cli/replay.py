"""Run any compiler's binaries on the simulator, every instruction of every core.

examples:
  iron replay final.xclbin insts.bin -b a.npy -b b.npy -b zeros:int32:512x512 -o results
  iron replay aie.elf -b random:int32:512

Give -b once for each of the kernel's arguments, in order. A buffer is a .npy file, any other file as raw bytes,
zeros:TYPE:SHAPE or random:TYPE:SHAPE. FILE.npy:bf16 converts a file of float32 to bfloat16. The files that are
given are never changed.
"""

import argparse
import math
import sys
import warnings
from pathlib import Path

import numpy as np

from iron.cli.arrays import npy_bytes, print_arrays, read_npy
from iron.cli.files import write_all
from iron.cli.values import parse_value
from iron.ir.diagnostics import IronError
from iron.ir.dtypes import Array, limits_of


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options of `iron replay`."""
    parser.add_argument("image", metavar="IMAGE", type=Path, help="an xclbin, a PDI, a full ELF or a TXN configuration")
    parser.add_argument(
        "control_code", metavar="INSTS", type=Path, nargs="?", help="the control code, unless the image holds its own"
    )
    parser.add_argument(
        "-b", "--buffer", dest="buffers", metavar="BUFFER", action="append", default=[], help="the next argument"
    )
    parser.add_argument(
        "-o", dest="output", metavar="DIR", type=Path, help="write each buffer that changed to DIR/argN.npy"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the random buffers (default: 0)")
    parser.add_argument(
        "--most-cycles", metavar="N", type=int, help="stop when all cores together have run N cycles (default: 10^9)"
    )


def execute(arguments: argparse.Namespace) -> None:
    """Run the binaries, and print what changed."""
    from iron.sim import replay
    from iron.sim.image_machine import MOST_CYCLES

    for flag, value in (("--seed", arguments.seed), ("--most-cycles", arguments.most_cycles or 0)):
        if value < 0:
            raise IronError(f"{flag} must not be negative, and is {value}")
    random = np.random.default_rng(arguments.seed)
    given = [_buffer(text, random) for text in arguments.buffers]
    buffers = [np.array(buffer, order="C") for buffer in given]
    control_code = arguments.control_code.read_bytes() if arguments.control_code else None
    most_cycles = MOST_CYCLES if arguments.most_cycles is None else arguments.most_cycles
    with warnings.catch_warnings(record=True) as races:
        result = replay(arguments.image.read_bytes(), control_code, buffers, most_cycles=most_cycles)
    for race in races:
        print(f"warning: {race.message}", file=sys.stderr)
    pairs = enumerate(zip(given, buffers, strict=True))
    changed = {f"arg{number}": after for number, (before, after) in pairs if before.tobytes() != after.tobytes()}
    if arguments.output:
        write_all(arguments.output, {f"{name}.npy": npy_bytes(array) for name, array in changed.items()})
    print_arrays(changed)
    if not changed:
        print("no buffer changed")
    for tile, cycles in result.cycles.items():
        print(f"core {tile}: {cycles:,} cycles")


def _buffer(text: str, random: "np.random.Generator") -> Array:
    kind, _, description = text.partition(":")
    if kind in ("zeros", "random") and description:
        return _made(text, kind, description, random)
    path = text.removesuffix(":bf16").removesuffix(":bfloat16")
    if path.lower().endswith(".npy"):
        return read_npy(path, as_bfloat16=path != text)
    return np.frombuffer(Path(text).read_bytes(), np.uint8)


def _made(text: str, kind: str, description: str, random: "np.random.Generator") -> Array:
    """Random floats lie between -1 and 1, and random integers anywhere in their type."""
    type_name, _, extents = description.partition(":")
    dtype = parse_value(f"-b {text}", type_name, type)
    shape = parse_value(f"-b {text}", extents, tuple[int, ...])
    assert isinstance(dtype, type) and isinstance(shape, tuple)
    if min(shape) < 1 or math.prod(shape) > 1 << 32:
        raise IronError(f"-b {text}: a buffer has from 1 to {1 << 32} elements")
    if kind == "zeros":
        return np.zeros(shape, dtype)
    if issubclass(dtype, np.integer):
        low, high = limits_of(np.dtype(dtype))
        return np.asarray(random.integers(low, high, shape, np.int64, endpoint=True), dtype)
    return np.asarray(random.uniform(-1, 1, shape), dtype)
