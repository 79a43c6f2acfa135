"""The timing model against measurements that others have published from real NPUs.

Each measured design is rebuilt here with the same tiles, buffers and traffic. A row is `fitted` if some
constant of iron/sim/timing/costs.py was taken from it, and `held out` if none was. The measured kernels were not
iron's, so they are external kernels here, with the cycles that were traced for them.

Two rows run the hand-written kernels of scalable-analyses/xdna, which has no licence. They need `IRON_JENA_KERNELS` to
name a folder with those kernels assembled at address 0, as aie2.bin and aie2p.bin.

    python -m benchmarks.timing_accuracy
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, groupby, pairwise, product
from math import prod
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np

import iron
from iron import Design, ObjectFifo, core, runtime_sequence
from iron.device.isa import instruction_set
from iron.device.tiles import CORE, DEVICES, NPU1, NPU2
from iron.formats import txn
from iron.sim.timing import Costs, Estimate, estimate
from iron.sim.timing.costs import costs_for
from iron.sim.timing.host import loading_nanoseconds, nanoseconds
from iron.sim.timing.issue import COMPUTE
from iron.sim.vliw.core import CALLER, VliwCore

Shape = tuple[int, int, int]
DType = type[np.generic]
I8, I16, I32, BF16 = np.int8, np.int16, np.int32, iron.bfloat16
KERNEL = "measured"
SCALING_CYCLES = 72
"""What mlir-aie's traces show for scaling 1024 int16."""


class Row(NamedTuple):
    group: str
    case: str
    measured: float
    estimated: float

    @property
    def error(self) -> float:
        return self.estimated / self.measured - 1


class Gemm(NamedTuple):
    device: str
    dtype: DType
    out_dtype: DType
    tile: Shape
    size: Shape
    run: int
    """Adjacent elements along k that are read from host memory."""
    tops: float
    kernel: float
    """MACs a cycle that were traced on one core."""
    out_depth: int = 1


# Taka et al., "Striking the Balance", arXiv 2512.13282: tables 2 and 3. Where the paper gives no run for a
# tile, it is the nearest multiple of the tile's k to that of its neighbour in the table.
TUNED = (
    Gemm("npu1", I8, I8, (112, 112, 112), (4032, 4032, 4032), 448, 6.52, 212.5),
    Gemm("npu1", I8, I8, (112, 104, 128), (4032, 4160, 4096), 416, 6.48, 207.4),
    Gemm("npu1", I8, I16, (96, 112, 96), (4224, 4032, 4224), 448, 5.85, 192.0),
    Gemm("npu1", I8, I16, (80, 104, 128), (4160, 4160, 4096), 416, 5.75, 186.9),
    Gemm("npu1", I8, I32, (80, 88, 96), (4160, 4224, 4224), 352, 4.42, 146.0),
    Gemm("npu1", I8, I32, (64, 80, 128), (4096, 4160, 4096), 320, 4.09, 133.1),
    Gemm("npu1", BF16, BF16, (96, 56, 96), (4224, 4032, 4224), 224, 3.12, 99.8),
    Gemm("npu1", BF16, BF16, (96, 48, 112), (4224, 4032, 4032), 192, 3.02, 97.3),
    Gemm("npu2", I8, I8, (144, 72, 144), (4032, 4320, 4608), 432, 37.35, 343.0),
    Gemm("npu2", I8, I8, (160, 64, 144), (4480, 4224, 4608), 384, 36.13, 322.6),
    Gemm("npu2", I8, I16, (128, 72, 112), (4096, 4320, 4480), 432, 30.77, 307.2),
    Gemm("npu2", I8, I16, (160, 64, 96), (4480, 4224, 4608), 384, 29.59, 271.4),
    Gemm("npu2", I8, I32, (96, 64, 96), (4224, 4224, 4608), 384, 24.74, 256.0),
    Gemm("npu2", I8, I32, (128, 56, 80), (4096, 4032, 4480), 336, 21.67, 209.9),
    Gemm("npu2", BF16, BF16, (112, 48, 96), (4032, 4224, 4608), 384, 14.52, 137.2),
    Gemm("npu2", BF16, BF16, (160, 40, 80), (4480, 4160, 4480), 320, 13.67, 124.1),
)
# Sections 5.2.1, 5.2.2 and 5.3.2, which give the size only as "about 4K square". They give no kernel rates,
# so those are the rates of the best tile for the same types.
MEMORY_BOUND = (
    Gemm("npu1", I8, I16, (64, 216, 64), (4096, 3888, 4096), 432, 4.03, 192.0),
    Gemm("npu1", BF16, BF16, (96, 56, 96), (4224, 4032, 4224), 56, 1.27, 99.8),
    Gemm("npu2", I8, I16, (64, 216, 64), (4096, 3888, 4096), 432, 17.86, 307.2),
    Gemm("npu2", I8, I16, (128, 72, 112), (4096, 4320, 4480), 72, 30.77 / 3.6, 307.2),
)
VARIANTS = (
    Gemm("npu1", BF16, BF16, (80, 40, 96), (4160, 4000, 4224), 200, 2.76, 99.8, out_depth=2),
    Gemm("npu2", I8, I16, (112, 48, 96), (4032, 4320, 4608), 432, 26.1, 307.2, out_depth=2),
)
# xdna-emu, data/hw-shim-throughput-2026-05-25.csv: cycles to read and to write so many words, one run each.
SHIM_WORDS = [8 << power for power in range(12)]
SHIM_READS = (1854, 2064, 963, 1741, 1207, 838, 1314, 1247, 3421, 5304, 9121, 17963)
SHIM_WRITES = (830, 845, 872, 696, 862, 726, 1001, 1187, 2217, 4261, 8357, 16525)


def timed(design: Design, costs: Costs | None = None, kernel_cycles: int = 0) -> Estimate:
    program = iron.compile(design)
    launch, cycles = program.lowered.launches["main"].launch, {KERNEL: kernel_cycles}
    return estimate(program.lowered, launch, program.control_code, {}, costs, external_cycles=cycles)


def gemm(case: Gemm) -> Design:
    """The paper's traffic. The order of the elements within a run is not its order, and costs no time."""
    (tm, tk, tn), (m, k, n), columns = case.tile, case.size, DEVICES[case.device].columns
    operands = [iron.In((tm, tk), case.dtype), iron.In((tk, tn), case.dtype), iron.InOut((tm, tn), case.out_dtype)]
    kernel = iron.ExternalKernel(KERNEL, "measured.cc", operands, stack=256)
    with Design("gemm", device=case.device) as design:
        a_in = [ObjectFifo(f"a{row}", (tm, tk), case.dtype) for row in range(4)]
        b_in = [ObjectFifo(f"b{col}", (tk, tn), case.dtype) for col in range(columns)]
        staged = [fifo.forward() for fifo in (*a_in, *b_in)]
        for fifo, forwarded in zip((*a_in, *b_in), staged, strict=True):
            fifo.set_depth(forwarded, 2 * case.run // tk)
        parts = [
            [ObjectFifo(f"c{col}_{row}", (tm, tn), case.out_dtype, case.out_depth) for row in range(4)]
            for col in range(columns)
        ]
        c_out = [ObjectFifo.join(column) for column in parts]
        for col, row in product(range(columns), range(4)):

            @core(tile=(col, 2 + row))
            def multiply() -> None:
                for _ in iron.range(m // (4 * tm) * (n // (columns * tn))):
                    with parts[col][row].produce() as z:
                        z[:] = 0
                        for _ in iron.range(k // tk):
                            with staged[row].consume() as x, staged[4 + col].consume() as y:
                                kernel(x, y, z)

        a = design.input("a", (m, k), case.dtype).tiles((tm, case.run))
        b = design.input("b", (n, k), case.dtype).tiles((tn, case.run))
        c = design.output("c", (m, n), case.out_dtype).tiles((4 * tm, tn))
        with runtime_sequence():
            for i in iron.range(m // (4 * tm)):
                for j in iron.range(n // (columns * tn)):
                    for row in range(4):
                        a_in[row].fill(a[4 * i + row])
                    for col in range(columns):
                        b_in[col].fill(b[j * columns + col])
                        c_out[col].drain(c[i, j * columns + col])
    return design


def gemm_row(group: str, case: Gemm) -> Row:
    result = timed(gemm(case), kernel_cycles=round(prod(case.tile) / case.kernel))
    types = f"{np.dtype(case.dtype)} to {np.dtype(case.out_dtype)}"
    name = f"{types}, tile {'x'.join(map(str, case.tile))}, runs of {case.run}, us"
    microseconds = 2 * prod(case.size) / case.tops / 1e6
    return Row(f"{case.device}, {group}", name, microseconds, result.seconds * 1e6)


def loop_back(words: int, channels: int = 1, device: str = "npu1", size: int | None = None) -> Design:
    with Design("loop_back", device=device) as design:
        source = design.input("source", (channels, words), np.int32)
        sink = design.output("sink", (channels, words), np.int32)
        for channel in range(channels):
            inward = ObjectFifo(f"in{channel}", (size or words,), np.int32)
            outward = inward.forward()
            with runtime_sequence():
                fill = inward.fill(source[channel])
                if size is None:
                    fill.wait()
                outward.drain(sink[channel])
    return design


def shim_rows() -> Iterator[Row]:
    for words, *measured in zip(SHIM_WORDS, SHIM_READS, SHIM_WRITES, strict=True):
        result = timed(loop_back(words))
        group = f"npu1, held out: one shim task of {'2048 words or more' if words >= 2048 else 'under 2048 words'}"
        for verb, cycles in zip(("fill", "drain"), measured, strict=True):
            (shim,) = (part for part in result.shims if verb in part.name)
            yield Row(group, f"{verb} {words} words, cycles", cycles, result.record.busy(shim))


def scale() -> Design:
    operands = [iron.In((1024,), I16), iron.In((2,), I16), iron.Out((1024,), I16)]
    kernel = iron.ExternalKernel(KERNEL, "measured.cc", operands, stack=256)
    with Design("scale", device="npu1_1col") as design:
        xs, ys = (ObjectFifo(name, (1024,), np.int16) for name in ("xs", "ys"))
        factors = ObjectFifo("factors", (2,), np.int16)

        @core
        def multiply() -> None:
            with factors.consume() as factor:
                for _ in iron.range(4):
                    with xs.consume() as x, ys.produce() as y:
                        kernel(x, factor, y)

        with runtime_sequence():
            xs.fill(design.input("x", (4096,), np.int16))
            factors.fill(design.input("factor", (2,), np.int16))
            ys.drain(design.output("y", (4096,), np.int16))
    return design


def one_by_one(design: Design) -> Estimate:
    """With control code that writes and starts each transfer in turn, in the order of the tensors."""
    program = iron.compile(design, optimize=False)
    *ops, wait = txn.decode(program.control_code).ops
    starts = [at for at, op in enumerate(ops) if isinstance(op, txn.BlockWrite)]
    transfers = [ops[start:stop] for start, stop in pairwise([*starts, len(ops)])]
    transfers.sort(key=lambda ops: [op.argument for op in ops if isinstance(op, txn.AddressPatch)])
    code = txn.encode(program.design.graph.device, [*chain(*transfers), wait])
    return estimate(
        program.lowered, program.lowered.launches["main"].launch, code, {}, external_cycles={KERNEL: SCALING_CYCLES}
    )


def trace_rows() -> Iterator[Row]:
    """mlir-aie, test/parse-trace. The first starts each transfer once it is written; the second, all together."""
    for number, result, measured in (
        (1, one_by_one(scale()), 6734 - 2203),
        (2, timed(scale(), kernel_cycles=SCALING_CYCLES), 8435 - 6247),
    ):
        spans = result.record.spans_of(result.cores[0].part)
        computing = [span for span in spans if result.record.accounts[span[0]].activity == COMPUTE]
        start = min(begin for _, begin, end in computing if end - begin >= SCALING_CYCLES)
        case = f"trace {number}, first kernel to last word, cycles"
        yield Row("npu1, fitted: scaling 4096 int16 on one core", case, measured, result.record.cycles - start)


def one_way(words: int, channels: int, reads: bool) -> Design:
    """On npu2, each channel reads or writes so many words, and a core at its other end does nothing with them."""
    with Design("one_way", device="npu2") as design:
        tensor = (design.input if reads else design.output)("tensor", (channels, words), I32)
        for channel in range(channels):
            fifo = ObjectFifo(f"fifo{channel}", (2048,), I32)

            @core
            def idle() -> None:
                for _ in iron.range(words // 2048):
                    with fifo.consume() if reads else fifo.produce() as tile:
                        if not reads:
                            tile[:] = 0

            with runtime_sequence():
                (fifo.fill if reads else fifo.drain)(tensor[channel])
    return design


def bandwidth(design_for: Callable[[int], Design], channels: int, costs: Costs) -> float:
    """GB/s one way, from the slope between two sizes, as the measurements have it."""
    words = 1 << 20
    small, large = (timed(design_for(size), costs).seconds for size in (words, 2 * words))
    return channels * words * 4 / (large - small) / 1e9


def ignite_rows(group: str, costs: Costs) -> Iterator[Row]:
    """ignite-xdna, docs/SILICON.md, sections 1.5 and 1.6: a Ryzen 7 8700G at 1.8 GHz, under Windows."""
    for channels, measured in ((1, 6.90), (2, 13.55), (4, 28.1)):
        rate = bandwidth(partial(loop_back, channels=channels, size=1024), channels, costs)
        yield Row(group, f"copying on {channels} of the channels, GB/s each way", measured, rate)
    yield Row(group, "the shortest launch, from C++, us", 108, timed(loop_back(16, size=16), costs).seconds * 1e6)


def hipfire_rows(group: str, costs: Costs) -> Iterator[Row]:
    """hipfire, docs/npu/report.md: a Strix Halo, through direct calls to the Linux driver."""
    for channels, reads, measured in ((1, True, 11.8), (16, True, 55.4), (16, False, 54.2)):
        rate = bandwidth(partial(one_way, channels=channels, reads=reads), channels, costs)
        yield Row(group, f"{'reading' if reads else 'writing'} on {channels} of the channels, GB/s", measured, rate)
    rate = bandwidth(partial(loop_back, channels=16, device="npu2", size=1024), 16, costs)
    yield Row(group, "copying on 16 channels, GB/s each way", 33.6, rate)
    yield Row(group, "an empty launch, us", 59, costs.dispatch / 1000)


def firmware_rows() -> Iterator[Row]:
    """hipfire again. Its bytes are not published, so all are taken to be plain writes, or cores' programs."""
    group, costs = "npu2, held out: control code and loading", Costs.of(NPU2)
    write = txn.Write(0, 0)
    writes = 50_000 // (4 * len(txn.op_words(write)))
    yield Row(group, "50 KB of control code, us", 150, writes * nanoseconds(write, costs) / 1000)
    loading = loading_nanoseconds([], 477_600, costs) / 1000
    yield Row(group, "loading a PDI of 478 KB, us", 1250, loading)
    # docs/npu/ief15-n0.md, section 8, gives no size for its two designs, so they are taken to be as large.
    for measured in (1021, 1198):
        yield Row(group, "changing between two whole-array designs, us", measured, loading)


def jena_rows(folder: Path) -> Iterator[Row]:
    """One call on our instruction simulator, with the buffers where they were. The caller's loop is left out."""
    kernels = (
        (NPU1, "bfloat16 32x32x32", 32 * 32 * 32, (1024, 16384, 32768), 398),
        (NPU2, "block float 64x96x64", 64 * 96 * 64, (1024, 25856, 40960, 49152), 1760),
    )
    for generation, name, macs, addresses, measured in kernels:
        code = (folder / f"{generation.architecture}.bin").read_bytes()
        processor = VliwCore(instruction_set(generation.architecture), code, strict=False)
        processor.attach(CORE.memory, np.zeros(CORE.memory, np.uint8))
        for number, address in enumerate(addresses):
            processor[f"p{number}"] = CORE.memory + address
        processor["lr"] = CALLER
        processor.finish()
        group = f"{generation.name}, held out: a hand-written kernel on the instruction simulator"
        yield Row(group, f"{name} at 1.8 GHz, GFLOPS", measured, 2 * macs / processor.cycles * 1.8)


def rows() -> Iterator[Row]:
    yield from shim_rows()
    yield from trace_rows()
    yield from (gemm_row("held out: tuned GEMM", case) for case in TUNED)
    yield from (gemm_row("held out: a GEMM with two output buffers", case) for case in VARIANTS)
    yield from (gemm_row("fitted: memory-bound GEMM", case) for case in MEMORY_BOUND)
    yield from ignite_rows("npu1, another machine: an 8700G by the defaults", Costs.of(NPU1))
    yield from ignite_rows("npu1, fitted: an 8700G as ryzen-8700g", costs_for(NPU1, "ryzen-8700g"))
    yield from hipfire_rows("npu2, another machine: a Strix Halo by the defaults", Costs.of(NPU2))
    yield from hipfire_rows("npu2, fitted: a Strix Halo as strix-halo", costs_for(NPU2, "strix-halo"))
    yield from firmware_rows()
    if folder := os.environ.get("IRON_JENA_KERNELS"):
        yield from jena_rows(Path(folder))
    # mlir-aie PR 2559 names no device; only npu2 has the streams for that rate.
    copy = timed(loop_back(1 << 20, channels=16, device="npu2", size=1024))
    yield Row("npu2, held out: copying 64 MiB", "16 channels each way, us", 2016, copy.seconds * 1e6)


def main() -> None:
    for group, members in groupby(sorted(rows(), key=lambda row: row.group), lambda row: row.group):
        errors = []
        print(group)
        for row in members:
            errors.append(abs(row.error))
            print(f"  {row.case:62} measured {row.measured:8.1f}  estimate {row.estimated:8.1f}  {row.error:+7.1%}")
        print(f"  mean error {mean(errors):.1%}, worst {max(errors):.1%}\n")


if __name__ == "__main__":
    main()
