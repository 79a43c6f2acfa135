"""Choosing among the ways to tile an operator.

An operator lists its tilings, each with the least time that the timing model's constants allow it. The most promising
are then compiled and profiled, so the choice rests on real machine code, and on what really fits.
"""

import warnings
from collections.abc import Callable, Iterable
from math import gcd, inf, sqrt
from typing import Literal, NamedTuple, TypeVar

import numpy as np

import iron
from iron import Design, DesignError
from iron.library.sizes import WORD, DType, divided_up, itemsize, refusal, rounded_up

Plan = TypeVar("Plan")
Precision = Literal["exact", "block"]
MEMORY_TILE = 512 * 1024
"""Bytes."""
CALL_CYCLES = 50
"""For the locks and the call around one statement."""
_BLOCK_FLOATS = (8, 8, 8)
_VECTOR = 32
"""Lanes."""
_MOST_PROFILED, _MOST_REFUSED = 3, 12
_GOOD_ENOUGH, _NEGLIGIBLE = 1.05, 12e-6
"""A design that is within this factor, and so many seconds, of what the next might reach ends the search."""


class Demands(NamedTuple):
    """What a launch asks of each part of the device."""

    core_cycles: float
    """Of the busiest core."""
    stream_bytes: float
    """On the busiest stream to or from the host."""
    host_bytes: float
    """In all, with short runs counted as `Hardware.charged` does."""
    descriptors: int
    """That the control code writes."""
    early_descriptors: int
    """Those that are written before the last core can start."""
    lead_bytes: float = 0
    """On one stream, while no core can work: before the first result is begun, and after the last is done."""


class Hardware:
    """The size of a device, and its rates in the timing model."""

    def __init__(self, device: str) -> None:
        from iron.sim.timing import Costs

        design = Design("sizes", device)
        self.columns, self.rows, self.core_memory = design.columns, design.rows, design.core_memory
        self.costs = Costs.of(design.target.generation)
        self.shapes = dict(design.target.generation.multiply_shapes)
        self.descriptor_seconds = (self.costs.address_patch + 3 * self.costs.write) / 1e9

    def multiply_shape(self, dtype: DType, precision: Precision = "exact") -> tuple[int, int, int] | None:
        """M x K x N of the matrix instruction for a type, if there is one."""
        shape = self.shapes.get(np.dtype(dtype).name.removeprefix("u"))
        return _BLOCK_FLOATS if not shape and dtype is iron.bfloat16 and precision == "block" else shape

    def sum_block(self, dtype: DType, precision: Precision) -> tuple[int, int] | None:
        shape = self.multiply_shape(dtype, precision)
        return shape and (shape[0], shape[2])

    def macs(self, dtype: DType, precision: str = "exact") -> float:
        """The products that a core can add in a cycle."""
        if dtype is iron.bfloat16:
            has_blocks = precision == "block" and not self.multiply_shape(dtype)
            return self.costs.macs_int8 / 2 if has_blocks else self.costs.macs_bfloat16
        # Wider products are built from about eight narrow ones.
        return {1: self.costs.macs_int8, 2: self.costs.macs_int16, 4: self.costs.macs_int16 / 8}[itemsize(dtype)]

    def product_cycles(
        self, sizes: tuple[int, int, int], dtype: DType, precision: Precision, transposed: bool = False
    ) -> float:
        """About how long `iron.matmul` takes to add one product of (m, k, n) tiles to some sums."""
        (m, k, n), rate, shape = sizes, self.macs(dtype, precision), self.multiply_shape(dtype, precision)
        if shape is None:
            # The multiplier is kept busy only by rows of the result that are this long.
            full = _VECTOR if transposed else 2 * _VECTOR
            slowdown = min(4, full // gcd(full, n)) * (1.25 if transposed else 1)
            cycles = rounded_up(m, 4) * n * (k + 10) / rate * slowdown
        elif m % shape[0] or n % shape[2]:
            cycles = 2 * m * k * divided_up(n, _VECTOR)
        elif shape != self.multiply_shape(dtype):
            cycles = m * n / 256 * (0.875 * k + 44) * (1.15 if m % 16 or n % 16 else 1)
        else:
            # Blocks of sums are loaded and stored while others are multiplied.
            moving = m * n * WORD / self.costs.memory_port
            cycles = max(m * k * n / rate, 1.5 * moving) * 1.01 + moving / 5
            if m * n % (4 * shape[0] * shape[2]):
                cycles *= 1.3
            elif k % 32:
                cycles *= 1.05
        return cycles + CALL_CYCLES

    def useful_streams(self, nbytes: float, descriptors: int, core_cycles: float = 0) -> int:
        """How many lanes end a job soonest, if each takes so many descriptors to start. A lane has one stream."""
        alone = self.costs.seconds(max(nbytes / WORD * self.costs.cycles_per_host_word, core_cycles))
        return max(1, round(sqrt(alone / (descriptors * self.descriptor_seconds))))

    def charged(self, nbytes: float, run: int) -> float:
        """What a transfer in runs of `run` bytes takes of host memory's bandwidth."""
        return nbytes * max(1, self.costs.shortest_run / run)

    def host_cycles(self, nbytes: float) -> float:
        """The cycles of a core for which so many bytes take all of host memory's bandwidth."""
        return nbytes / self.costs.bandwidth * self.costs.clock / 1000

    def seconds(self, demands: Demands) -> float:
        """The time on the array if the busiest part never waited. The others break ties."""
        costs = self.costs
        stream, lead = (size / WORD * costs.cycles_per_host_word for size in (demands.stream_bytes, demands.lead_bytes))
        control = demands.descriptors * self.descriptor_seconds
        before = demands.early_descriptors * self.descriptor_seconds
        # Host memory is already at work while the later transfers are started.
        host = demands.host_bytes / costs.bandwidth / 1e9 + before / 2
        times = costs.seconds(demands.core_cycles) + before, costs.seconds(stream) + before, host
        return max(max(times) + costs.seconds(lead), control) + (sum(times) + control) / 64


def fastest(build: Callable[[Plan], Design], plans: Iterable[tuple[float, Plan]], hardware: Hardware) -> Design:
    """The design that `profile()` finds quickest, of the first few plans that fit. Each comes with its least time."""
    best, least, profiled = None, inf, 0
    refusals: list[DesignError] = []
    for bound, plan in sorted(plans, key=lambda each: each[0]):
        is_good = least <= _GOOD_ENOUGH * bound + _NEGLIGIBLE
        if is_good or profiled == _MOST_PROFILED or len(refusals) == _MOST_REFUSED:
            break
        design = build(plan)
        try:
            with warnings.catch_warnings(action="ignore", category=iron.UncheckedWarning):
                seconds = iron.compile(design).profile().seconds - hardware.costs.dispatch / 1e9
        except DesignError as error:
            refusals.append(error)
            continue
        profiled += 1
        if seconds < least:
            best, least = design, seconds
        elif seconds > _GOOD_ENOUGH * least:
            break  # The bounds have ranked the plans rightly so far, and the rest rank lower still.
    if best is None:
        raise refusals[0] if refusals else refusal("no tiling of this operator fits a core", "use smaller sizes")
    return best
