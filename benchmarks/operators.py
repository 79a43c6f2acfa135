"""The library's operators on the device, as `profile()` estimates them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import iron
from benchmarks.measure import print_table
from iron import Design, Tile, bfloat16, library
from iron.library import kernels
from iron.sim.timing import Costs

DEVICES = ("npu1", "npu2")
RESNET_18 = (
    (1, 224, 3, 64, 7, 2),
    (4, 56, 64, 64, 3, 1),
    (1, 56, 64, 128, 3, 2),
    (1, 56, 64, 128, 1, 2),
    (3, 28, 128, 128, 3, 1),
    (1, 28, 128, 256, 3, 2),
    (1, 28, 128, 256, 1, 2),
    (3, 14, 256, 256, 3, 1),
    (1, 14, 256, 512, 3, 2),
    (1, 14, 256, 512, 1, 2),
    (3, 7, 512, 512, 3, 1),
)
"""How many layers there are of each (side, channels, output channels, kernel, stride)."""


def requantised(sums: Tile) -> Tile:
    return kernels.requantize(sums, 12, np.int8)


PRODUCTS: dict[str, dict[str, Any]] = {
    "int8 to int32": {"dtype": np.int8, "out_dtype": np.int32},
    "int8 requantised to int8": {"dtype": np.int8, "out_dtype": np.int8, "activation": requantised},
    "bf16, exact products": {"dtype": bfloat16, "out_dtype": bfloat16},
    'bf16, `precision="block"`': {"dtype": bfloat16, "out_dtype": bfloat16, "precision": "block"},
}


def dispatch_seconds(design: Design) -> float:
    return Costs.of(design.target.generation).dispatch / 1e9


def tops(design: Design, operations: int) -> str:
    return f"{operations / iron.compile(design).profile().seconds / 1e12:.2f}"


def resnet_milliseconds(device: str, bias: type[np.generic] | None) -> str:
    total = 0.0
    for count, side, channels, outputs, kernel, stride in RESNET_18:
        options: dict[str, Any] = {"stride": stride, "padding": kernel // 2, "bias": bias}
        options |= PRODUCTS["int8 requantised to int8"]
        design = library.conv2d(side, side, channels, outputs, kernel, device=device, **options)
        total += count * (iron.compile(design).profile().seconds - dispatch_seconds(design))
    return f"{total * 1e3:.2f}"


def share_of_memory_roof(design: Design) -> str:
    return f"{iron.compile(design).profile().roofline.reached:.0%}"


def rows() -> Iterator[list[str]]:
    for m, k, n in ((4096, 4096, 4096), (4000, 4100, 3900)):
        for name, options in PRODUCTS.items():
            figures = [tops(library.matmul(m, k, n, device=device, **options), 2 * m * k * n) for device in DEVICES]
            yield [f"`matmul`, {m} x {k} x {n}, {name}", "TOPS", *figures]
    for name, causal in (("", False), (", causal", True)):
        operations = 4 * 2048**2 * 8 * 64 // (2 if causal else 1)
        figures = [tops(library.attention(2048, 8, 64, device=device, causal=causal), operations) for device in DEVICES]
        yield [f"`attention`, 2048 tokens, 8 heads of 64{name}", "TOPS", *figures]
    for name, bias in (("", None), (", with biases", np.int32)):
        figures = [resnet_milliseconds(device, bias) for device in DEVICES]
        yield [f"ResNet-18's 20 int8 convolutions{name}, without dispatch", "ms", *figures]
    formats: dict[str, dict[str, Any]] = {"bf16": {}, "8-bit": {"bits": 8}, "4-bit": {"bits": 4}}
    for name, options in formats.items():
        options |= {"dtype": bfloat16, "out_dtype": bfloat16}
        figures = [share_of_memory_roof(library.matvec(8192, 8192, device=device, **options)) for device in DEVICES]
        yield [f"`matvec`, 8192 x 8192, {name} weights", "Share of the memory roof", *figures]


def report() -> None:
    print_table("Operators, estimated", ["Operator", "Unit", *DEVICES], rows())
