"""Every constant of the timing model with its source, and the machines that users can choose between.

The defaults are those of the machines on which the model's whole-design measurements were made. All cycle-level
measurements are from npu1, and were published by others. Where a source says nothing of npu2, it is assumed to
take the same nanoseconds in firmware and host memory, and the same cycles in the array.
"""

from dataclasses import dataclass, field, fields, replace
from math import inf
from typing import Any, Literal, NamedTuple, Self

from iron.device.tiles import NPU1, NPU2, WORD, Generation
from iron.ir.diagnostics import LaunchError, here

Basis = Literal["measured", "fitted", "documented", "assumed"]

_CONTROL = "xdna-emu, control-path calibration of 2026-05-04"
_TASKS = "xdna-emu, sweep of 64-word shim tasks of 2026-05-27"
_TRACES = "mlir-aie, the traces in test/parse-trace"
_GEMM = "Taka et al., arXiv 2512.13282"
_HIPFIRE = "hipfire, docs/npu/report.md"


class Constant(NamedTuple):
    """One constant of the model: its value for each generation, and how that is known."""

    npu1: float
    npu2: float
    unit: str
    basis: Basis
    """Of the npu1 value."""
    source: str


def _row(npu1: float, npu2: float, unit: str, basis: Basis, source: str) -> Any:
    return field(metadata={"row": Constant(npu1, npu2, unit, basis, source)})


@dataclass(frozen=True)
class Costs:
    """The constants for one generation. `dataclasses.replace` gives a variant."""

    clock: float = _row(1028, 1800, "MHz", "measured", "xdna-emu, on one Phoenix; npu2: xdna-driver's top level")
    dispatch: float = _row(45_000, 59_000, "ns", "measured", f"an empty launch: mlir-aie issue 2381; npu2: {_HIPFIRE}")

    # The command processor.
    write: float = _row(98, 98, "ns", "measured", f"{_CONTROL}; assumed for a wait whose token has come")
    masked_write: float = _row(204, 204, "ns", "measured", f"{_CONTROL}; assumed for a scratchpad update")
    block_word: float = _row(12.5, 12.5, "ns", "measured", _CONTROL)
    address_patch: float = _row(2470, 2470, "ns", "fitted", f"{_TASKS}: 3050 cycles a task, less its other operations")

    # Host memory.
    first_read: float = _row(1547, 1547, "ns", "fitted", f"{_TASKS}: 1654 cycles for a channel's first")
    next_read: float = _row(327, 327, "ns", "fitted", f"{_TASKS}: 400 cycles for later ones")
    first_write: float = _row(506, 506, "ns", "fitted", f"{_TASKS}: 584 cycles for a channel's first")
    next_write: float = _row(185, 185, "ns", "fitted", f"{_TASKS}: 254 cycles for later ones")
    bandwidth: float = _row(16.7, 57, "GB/s", "fitted", f"{_GEMM}: the memory-bound 64x216x64 product")
    duplex: float = _row(1, 1, "times one way", "assumed", "reads and writes share that bandwidth")
    channel: float = _row(inf, 11.8, "GB/s", "measured", f"ignite-xdna: as quick as its stream; npu2: {_HIPFIRE}")
    shortest_run: float = _row(256, 256, "bytes", "fitted", f"{_GEMM}: the product that reads 112-byte runs")

    # Streams.
    stream: float = _row(4, 8, "bytes a cycle", "measured", "xdna-emu, DMA stream gaps; npu2: as AIE-ML v2")
    hop: float = _row(4, 4, "cycles", "documented", "AM020, chapter 2")
    dma_start: float = _row(12, 12, "cycles", "fitted", "xdna-emu's model of a tile DMA")
    hand_over: float = _row(1, 1, "cycles", "measured", f"{_TRACES}: 513 cycles for each 512 words")

    # Cores take their cycles from their code. These rates give the roofline, and time C++ that is not compiled.
    vector: float = _row(64, 64, "bytes a cycle", "documented", "AM020, chapter 4")
    macs_int8: float = _row(256, 512, "a cycle", "documented", "AM020; npu2: xdna-driver")
    macs_int16: float = _row(64, 128, "a cycle", "documented", "AM020; npu2: from the shape of its multiply")
    macs_bfloat16: float = _row(128, 64, "a cycle", "documented", "AM020; npu2 multiplies exactly only lane by lane")
    memory_port: float = _row(32, 64, "bytes a cycle", "documented", f"AM020: two load, one stores; npu2: {_GEMM}")
    call: float = _row(8, 8, "cycles", "fitted", f"{_TRACES}: 72 cycles to scale 1024 int16")

    @classmethod
    def of(cls, generation: Generation) -> Self:
        return cls(**{name: row.npu1 if generation is NPU1 else row.npu2 for name, row in TABLE.items()})

    @property
    def cycles_per_host_word(self) -> float:
        """On one shim channel, which may be slower than its stream."""
        return WORD * max(1 / self.stream, self.clock / 1000 / self.channel)

    def cycles(self, nanoseconds: float) -> int:
        return round(nanoseconds * self.clock / 1000)

    def seconds(self, cycles: float) -> float:
        return cycles / self.clock / 1e6


TABLE: dict[str, Constant] = {each.name: each.metadata["row"] for each in fields(Costs)}


class MeasuredMachine(NamedTuple):
    """A computer on which someone measured other figures than the defaults."""

    generation: Generation
    changes: dict[str, float]
    source: str


MACHINES = {
    "ryzen-8700g": MeasuredMachine(
        NPU1, {"clock": 1800, "bandwidth": 28.1, "duplex": 2, "dispatch": 108_000}, "ignite-xdna, docs/SILICON.md"
    ),
    "strix-halo": MeasuredMachine(NPU2, {"bandwidth": 55.4, "duplex": 2 * 33.6 / 55.4}, _HIPFIRE),
}


def costs_for(generation: Generation, machine: str | Costs | None) -> Costs:
    """The constants for a machine: one of `MACHINES`, the user's own, or with None the defaults."""
    if isinstance(machine, Costs):
        return machine
    if machine is None:
        return Costs.of(generation)
    suitable = [name for name, each in MACHINES.items() if each.generation is generation]
    if machine not in suitable:
        hint = f"choose {' or '.join(map(repr, suitable))}, or leave it out for the defaults"
        raise LaunchError(f"there is no {generation.name} machine named {machine!r}", here(), hint=hint)
    return replace(Costs.of(generation), **MACHINES[machine].changes)
