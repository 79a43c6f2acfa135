"""Look for cliffs: how near random shapes of each operator come to their roofline, once dispatch is set aside.

Run it as `python -m benchmarks.shapes`. Sizes are drawn evenly on a logarithmic scale, and half are multiples of 16.
"""

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import iron
from benchmarks.measure import print_table
from benchmarks.operators import DEVICES, PRODUCTS, dispatch_seconds
from iron import Design, bfloat16, library

_TRANSPOSED: list[type[np.generic]] = [np.int8, np.int16, np.float32]
LONG = 100e-6
"""A roof of so many seconds. A shorter launch is mostly the writing of its descriptors."""
Draw = Callable[[int, int], int]
Operator = Callable[[Draw, random.Random], "partial[Design]"]


def _matmul(size: Draw, rng: random.Random) -> "partial[Design]":
    options = rng.choice(list(PRODUCTS.values())[:3])
    return partial(library.matmul, size(64, 4096), size(64, 4096), size(64, 4096), **options)


def _matvec(size: Draw, rng: random.Random) -> "partial[Design]":
    options: dict[str, Any] = {"dtype": bfloat16, "out_dtype": bfloat16, "bits": rng.choice([None, 4, 8])}
    k = 32 * size(8, 256) if options["bits"] else size(256, 8192)
    return partial(library.matvec, size(256, 32768), k, **options)


def _conv2d(size: Draw, rng: random.Random) -> "partial[Design]":
    kernel, options = rng.choice([1, 3, 3, 5]), PRODUCTS["int8 requantised to int8"]
    sizes = size(14, 224), size(14, 224), size(16, 512), size(16, 512), kernel
    return partial(library.conv2d, *sizes, stride=rng.choice([1, 1, 2]), padding=kernel // 2, **options)


def _depthwise(size: Draw, rng: random.Random) -> "partial[Design]":
    sizes, options = (size(14, 448), size(14, 448), size(16, 512)), PRODUCTS["int8 requantised to int8"]
    return partial(library.depthwise_conv2d, *sizes, stride=rng.choice([1, 2]), padding=1, **options)


def _max_pool(size: Draw, rng: random.Random) -> "partial[Design]":
    sizes = size(14, 448), size(14, 448), size(16, 512), rng.choice([2, 3])
    return partial(library.max_pool2d, *sizes, stride=2, dtype=np.int8)


def _attention(size: Draw, rng: random.Random) -> "partial[Design]":
    sizes = size(64, 4096), rng.choice([4, 8, 12, 16]), rng.choice([32, 64, 64, 128])
    return partial(library.attention, *sizes, causal=rng.choice([False, True]))


def _by_rows(operator: Callable[..., Design], longest: int) -> Operator:
    return lambda size, _: partial(operator, size(16, 8192), size(64, longest))


OPERATORS: dict[str, Operator] = {
    "matmul": _matmul,
    "matvec": _matvec,
    "conv2d": _conv2d,
    "depthwise_conv2d": _depthwise,
    "max_pool2d": _max_pool,
    "attention": _attention,
    "softmax": _by_rows(library.softmax, 32768),
    "rms_norm": _by_rows(library.rms_norm, 8192),
    "layer_norm": _by_rows(library.layer_norm, 4096),
    "rope": lambda size, rng: partial(library.rope, size(16, 4096), size(2, 64), rng.choice([64, 80, 128])),
    "swiglu": lambda size, _: partial(library.swiglu, size(4096, 1 << 24)),
    "reduce": lambda size, _: partial(library.reduce, "sum", size(4096, 1 << 24), dtype=bfloat16),
    "transpose": lambda size, rng: partial(
        library.transpose, size(64, 8192), size(64, 8192), dtype=rng.choice(_TRANSPOSED)
    ),
}


def _size(rng: random.Random, least: int, most: int) -> int:
    size = round(math.exp(rng.uniform(math.log(least), math.log(most))))
    return size - size % 16 if size > 16 and rng.random() < 0.5 else size


def survey(name: str, seeds: range, verbose: bool) -> list[object]:
    """A row of the table."""
    shares: list[tuple[float, float]] = []
    for seed in seeds:
        rng, device, start = random.Random(f"{name} {seed}"), DEVICES[seed % len(DEVICES)], time.process_time()
        call = OPERATORS[name](partial(_size, rng), rng)
        options = {key: getattr(value, "__name__", value) for key, value in call.keywords.items()}
        label = f"{name}{call.args} {options} on {device}"
        try:
            design = call(device=device)
            profile = iron.compile(design).profile()
        except iron.DesignError as refusal:
            print(f"{label} is refused: {refusal.message}", flush=True)
            continue
        roof = max(profile.roofline.compute_seconds, profile.roofline.memory_seconds)
        shares.append((roof, roof / (profile.seconds - dispatch_seconds(design))))
        if verbose:
            took = f"{time.process_time() - start:.1f} s"
            print(f"{label}: {shares[-1][1]:.0%} of {roof * 1e6:.0f} us, {profile.limit}, {took}", flush=True)
    long = [share for roof, share in shares if roof >= LONG]
    under, long_under = sum(share < 0.5 for _, share in shares), sum(share < 0.5 for share in long)
    spread = [f"{statistics.median(long):.0%}", f"{min(long):.0%}"] if long else ["-", "-"]
    return [f"`{name}`", len(seeds), len(seeds) - len(shares), under, len(long), long_under, *spread]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help=f"by default all: {', '.join(OPERATORS)}")
    parser.add_argument("--count", type=int, default=300, help="shapes of each operator")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--verbose", action="store_true", help="print every shape")
    arguments = parser.parse_args()
    if unknown := set(arguments.operators) - OPERATORS.keys():
        parser.error(f"there is no operator {unknown.pop()!r}")
    seeds = range(arguments.first, arguments.first + arguments.count)
    header = ["Operator", "Shapes", "Refused", "Under half", "Long ones", "Under half", "Median", "Worst"]
    rows = [survey(name, seeds, arguments.verbose) for name in arguments.operators or OPERATORS]
    print_table("Random shapes, as shares of their rooflines", header, rows)


if __name__ == "__main__":
    main()
