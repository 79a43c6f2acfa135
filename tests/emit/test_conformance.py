"""Both forms of our MLIR against the real aiecc.

IRON_CONFORMANCE sets how many random designs of each kind are tried.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from hardware_designs import many_arguments, running_sum, two_sequences
from library_designs import LIBRARY
from peer import assert_conforms, core_ir, derive, derive_all, needs_aiecc
from random_designs import random_design
from support import host

import iron
from iron import Design, ObjectFifo, library, runtime_sequence
from iron.formats import txn
from iron.ir.diagnostics import FitError
from iron.library import Example

SEEDS = range(int(os.environ.get("IRON_CONFORMANCE", 6)))
SCRIPTS = sorted((Path(__file__).parents[2] / "programming_examples").glob("*.py"))
both_devices = pytest.mark.parametrize("device", ["npu1", "npu2"])


def compiled(design, **options):
    try:
        return iron.compile(design, **options)
    except FitError:
        pytest.skip("the design does not fit its device")


def assert_both_forms(program, directory):
    assert_conforms(program, directory)
    codes, _ = derive_all(program.logical_mlir, directory)
    assert len(codes) == len(program.sequences)
    placed = (directory / "o/input_physical.mlir").read_text()
    in_cores = re.findall(r"aie.buffer\(%tile_\d_[2-5]\) {address = (\d+).*memref<(\d+)x[a-z]+(\d+)>", placed)
    assert in_cores or not any(core.ports for core in program.design.cores.values())
    for address, count, bits in in_cores if program.device.startswith("npu2") else ():
        assert int(address) % 64 == 0 or int(count) * int(bits) <= 256, "vector kernels need this alignment"


def assert_same_results(program, inputs, directory):
    """What aiecc makes of the logical form computes what our own binaries do."""
    code, configuration = derive(program.logical_mlir, directory)
    tensors = program.design.graph.tensors
    buffers = {t.name: np.array(inputs[t.name]) if t.name in inputs else np.zeros(t.shape, t.dtype) for t in tensors}
    iron.sim.replay(configuration, code, list(buffers.values()))
    for name, values in program.run(**inputs).items():
        assert buffers[name].tobytes() == values.tobytes(), name


@needs_aiecc
@both_devices
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_gallery(tmp_path, script, device):
    example = Example.load(script)
    program = iron.compile(design := example.design(device=device))
    assert_both_forms(program, tmp_path)
    if not program.design.cores and not program.design.graph.parameters:
        assert_same_results(program, example.arguments(design), tmp_path)


@needs_aiecc
@both_devices
@pytest.mark.parametrize("name", LIBRARY)
def test_the_library(tmp_path, name, device):
    assert_both_forms(iron.compile(LIBRARY[name](device=device)), tmp_path)


@needs_aiecc
@both_devices
@pytest.mark.parametrize("flow", ["xclbin", "elf"])
@pytest.mark.parametrize("design", [many_arguments, running_sum, two_sequences])
def test_each_flow(tmp_path, design, flow, device):
    program = iron.compile(design(device), flow=flow)
    assert_both_forms(program, tmp_path)
    assert all("define void @core_" in text for text in core_ir(program.logical_mlir, tmp_path, program) or [""])


@needs_aiecc
def test_names_stay_text_and_apart_from_those_that_aiecc_makes_up(tmp_path):
    with Design('a "quoted" \\ design\n}') as design:
        names = ['x" }\n%é', "x", "x_0", "x_cons", "x fifo", "@$0"]
        fifos = [ObjectFifo(name, (8,), np.int32) for name in names]
        for fifo in fifos * 2:

            @iron.core(name=f"{fifo.name} {len(design.cores)}")
            def consume():
                with fifo.consume() as x:
                    iron.local((8,), np.int32)[:] = x

        host(design, dict.fromkeys(fifos, 1))
    assert_both_forms(program := iron.compile(design), tmp_path)
    assert len(object_fifos(program)) == len(names)


@needs_aiecc
def test_the_logical_form_hands_over_parameters_with_the_same_operations(tmp_path):
    def updates(code):
        ops = txn.decode(code).ops
        return [(op.slot, op.function, op.operand) for op in ops if isinstance(op, txn.UpdateFromScratchpad)], ops[:2]

    program = iron.compile(many_arguments(), flow="elf")
    assert updates(derive_all(program.logical_mlir, tmp_path, True)[0]["sequence"]) == updates(program.control_code)


@needs_aiecc
@pytest.mark.parametrize("seed", SEEDS)
def test_random_designs(tmp_path, seed):
    case = random_design(seed, storage=seed % 4 > 1, launches=seed % 2 == 1)
    assert_both_forms(compiled(case.design, optimize=seed % 5 != 4), tmp_path)


@needs_aiecc
@pytest.mark.parametrize("seed", SEEDS)
def test_random_designs_without_cores(tmp_path, seed):
    case = random_design(seed, cores=False)
    assert_conforms(program := compiled(case.design, optimize=seed % 5 != 4), tmp_path)
    assert_same_results(program, case.inputs, tmp_path)


def random_transfers(seed):
    """One link, between host patterns with sizes and strides around the descriptors' limits."""
    rng = np.random.default_rng(seed)
    dtype = [np.int8, iron.bfloat16, np.int32][seed % 3]
    per_word = 4 // np.dtype(dtype).itemsize

    def pick(*options):
        return options[rng.integers(len(options))]

    with Design("transfers", device=pick("npu1_1col", "npu2_2col")) as design:
        rows, width = pick(1, 2, 6), pick(1, 2, 8, 600, 1100) * per_word
        outer = [pick(1, 2, 3, 5) for _ in range(3)]
        outer[pick(0, 1, 2)] = pick(1, 4, 70, 300, 1500) if rows * width <= 16 else 2
        strides = [pick(0, 1, 3, 40, 2000) * per_word for _ in range(4)]
        inward = ObjectFifo("inward", (rows, width), dtype)
        narrow = width <= 8 * per_word
        pad, repeat = pick(0, 0, ((1, 2), (per_word, 0)) if narrow else 0), pick(1, 1, 3)
        axes = pick(None, (1, 0)) if per_word == 1 and narrow and not pad else None
        value = pick(0, 7) if pad and design.target.generation.has_pad_value else 0
        outward = inward.forward(repeat, pad, axes=axes, pad_value=value)
        sizes = (*outer, rows, width)
        length = sum((n - 1) * s for n, s in zip(sizes, (*strides, 1), strict=True)) + 1 + per_word
        source = design.input("source", (length,), dtype)
        result = design.output("result", (outward.shape[0], np.prod(outer) * repeat, outward.shape[1]), dtype)
        with runtime_sequence():
            inward.fill(source.strided(per_word, sizes, (*strides, 1)))
            outward.drain(result.transpose(1, 0, 2))
    return design


@needs_aiecc
@pytest.mark.parametrize("seed", SEEDS)
def test_random_transfers(tmp_path, seed):
    assert_conforms(program := compiled(random_transfers(seed), repeat_chains=seed % 4 == 3), tmp_path)
    assert_same_results(program, program.sequence().sample_arguments(seed, {}), tmp_path)


def test_every_design_of_the_library_is_listed():
    returned = {name: getattr(getattr(library, name), "__annotations__", {}).get("return") for name in library.__all__}
    designs = {name for name, kind in returned.items() if kind is Design}
    assert designs == {design.func.__name__ for design in LIBRARY.values()}


def object_fifos(program):
    return re.findall(r"aie.objectfifo @(\w+)_fifo\(", program.logical_mlir)


@both_devices
def test_a_matmul_is_all_object_fifos(device):
    program = iron.compile(
        Example.load(Path(__file__).parents[2] / "programming_examples/matmul_whole_array.py").design(device=device)
    )
    assert len(object_fifos(program)) == len(program.design.graph.fifos)
    assert not re.search(r"aie\.(lock|flow|switchbox|mem|memtile_dma)\(|npu\.", program.logical_mlir)


@needs_aiecc
@both_devices
@pytest.mark.parametrize("address", [None, 1280])
def test_objects_of_odd_sizes_stay_aligned(tmp_path, device, address):
    with Design("odd sizes", device=device) as design:
        xs, ys = ObjectFifo("xs", (24,), np.int32), ObjectFifo("ys", (24,), np.int32)

        @iron.core
        def copy():
            with xs.consume() as x, ys.produce() as y:
                y[:] = x + iron.local((24,), np.int32, persistent=True, address=address)

        host(design, {xs: 1}, {ys: 1})
    assert_both_forms(program := iron.compile(design), tmp_path)
    assert object_fifos(program) == ["xs", "ys"]


@needs_aiecc
def test_a_fifo_that_is_read_by_a_core_and_then_split(tmp_path):
    with Design("both") as design:
        xs = ObjectFifo("xs", (8,), np.int32)

        @iron.core
        def consume():
            with xs.consume() as x:
                iron.local((8,), np.int32)[:] = x

        host(design, {xs: 1}, dict.fromkeys(xs.split(2), 1))
    assert_both_forms(program := iron.compile(design), tmp_path)
    assert len(object_fifos(program)) == 3


@needs_aiecc
def test_a_loop_that_alternates_tensors(tmp_path):
    with Design("alternating") as design:
        outward = (inward := ObjectFifo("inward", (8,), np.int32)).forward()
        sources = [design.input(name, (12, 8), np.int32) for name in "ab"]
        with runtime_sequence():
            for i in iron.range(12):
                for source in sources:
                    inward.fill(source[i])
            outward.drain(design.output("c", (24, 8), np.int32))
    program = iron.compile(design)
    assert_same_results(program, program.sequence().sample_arguments(0, {}), tmp_path)


def test_only_what_an_object_fifo_cannot_say_is_written_out():
    with Design("mixed") as design:
        once, twice = ObjectFifo("once", (8,), np.int32), ObjectFifo("twice", (8,), np.int32)
        host(design, {once: 2, twice: 2}, {once.forward(name="a"): 2, twice.forward().forward(name="b"): 2})
    program = iron.compile(design)
    assert object_fifos(program) == ["once", "a"]
    assert program.logical_mlir.count("aie.flow(") == 3
