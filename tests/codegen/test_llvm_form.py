"""What aiecc would hand to Peano, executed on this machine and compared with the simulator, which is NumPy."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from host_cores import needs_host_tools, run_on_host
from kernels import (
    DEVICES,
    ERRORS,
    FLOATS,
    arguments,
    assert_same,
    assigning,
    design_of,
    error_in_ulps,
    random_design,
    random_interleaving,
    random_rearrangement,
    sample,
    scalar_statements,
)
from peer import core_ir, needs_aiecc
from random_cores import random_core
from support import host

import iron
from iron import Design, ObjectFifo, bfloat16, core
from iron.codegen.plan import plan
from iron.codegen.vector.vectorise import TARGETS
from iron.device.tiles import NPU2
from iron.ir.kernel import Loop, has_traffic, walk
from iron.library import Example

SEEDS = int(os.environ.get("IRON_KERNEL_SEEDS", "12"))
devices = pytest.mark.parametrize("device", DEVICES)


def object_to_all(function):
    return "the test asks for scalar code"


@pytest.fixture(params=["vector", "scalar"])
def path(request, monkeypatch):
    if request.param == "scalar":
        monkeypatch.setattr(
            "iron.codegen.cores.plan", lambda kernel, target, *_: plan(kernel, target, False, object_to_all)
        )
    return request.param


def on_host(design, inputs, directory):
    """The outputs on this machine, and in the simulator."""
    program = iron.compile(design)
    objects = {name.replace("x", "in"): array for name, array in inputs.items()}
    return run_on_host(program, objects, directory)["out"], program.run(**inputs)["y"]


@needs_host_tools
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_cores(seed, path, tmp_path):
    assert_same(*on_host(*random_design(seed, DEVICES[seed % 2], objects=3), tmp_path))


@needs_host_tools
@pytest.mark.parametrize("seed", range(SEEDS // 2))
@pytest.mark.parametrize("generate", [random_interleaving, random_rearrangement])
def test_random_rearrangements(generate, seed, tmp_path):
    assert_same(*on_host(*generate(seed, DEVICES[seed % 2], objects=2), tmp_path))


@needs_host_tools
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_cores_with_branches_and_indices_from_data(seed, tmp_path):
    design, inputs, expected = random_core(seed, DEVICES[seed % 2])
    assert_same(on_host(design, inputs, tmp_path)[0], expected)


@needs_host_tools
@devices
def test_bfloat16_rounds_to_nearest_even_whatever_mode_the_core_was_left_in(device, path, tmp_path):
    def body(y, a, b):
        y[0] = a + b
        y[1] = (a.astype(np.float32) + b).astype(bfloat16, rounding="floor")

    a, b = (np.tile(np.array(pair, bfloat16), (1, 16)) for pair in ([1, -1], [0.005859375, -0.001953125]))
    design = design_of(body, ((2, 32), bfloat16), ((32,), bfloat16), ((32,), bfloat16), device=device)
    for result in on_host(design, {"x0": a, "x1": b}, tmp_path):
        assert result.astype(float).tolist() == [[[1.0078125, -1.0] * 16, [1.0, -1.0078125] * 16]]


@needs_host_tools
@devices
@pytest.mark.parametrize(
    ("a", "b", "c", "n"),
    [
        (np.int8, np.uint8, np.int32, 16),
        (np.uint16, np.int16, np.int16, 16),
        (bfloat16, bfloat16, np.float32, 32),
        (np.int8, np.int16, np.int32, 36),
    ],
)
def test_matrix_products(device, a, b, c, n, tmp_path):
    def body(z, x, y):
        z[:] = iron.matmul(x, y, dtype=c)
        z[:] = iron.matmul(x, y, acc=z)

    rng, specs = np.random.default_rng(1), [((16, 24), a), ((24, n), b)]
    inputs = {f"x{i}": sample(rng, (3, *shape), dtype, specials=False) for i, (shape, dtype) in enumerate(specs)}
    assert_same(*on_host(design_of(body, ((16, n), c), *specs, device=device, objects=3), inputs, tmp_path))


@needs_host_tools
@pytest.mark.parametrize("precision", ["exact", "block"])
def test_narrow_products_and_block_floats(precision, tmp_path):
    rng, specs = np.random.default_rng(1), [((16, 24), bfloat16), ((24, 16), bfloat16)]
    inputs = {f"x{i}": sample(rng, (2, *shape), dtype, specials=False) for i, (shape, dtype) in enumerate(specs)}
    body = assigning(lambda x, y: iron.matmul(x, y, precision=precision))
    assert_same(*on_host(design_of(body, ((16, 16), np.float32), *specs, objects=2), inputs, tmp_path))


@needs_host_tools
@devices
@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions_keep_their_bounds(device, dtype, path, tmp_path):
    def body(y, a, b):
        for row, name in enumerate(ERRORS):
            y[row] = a / b if name == "divide" else getattr(iron, name)(a)

    a, b = (arguments(np.random.default_rng(seed), dtype, 256) for seed in (0, 1))
    design = design_of(body, ((len(ERRORS), 256), dtype), *[((256,), dtype)] * 2, device=device)
    for result in on_host(design, {"x0": a[None], "x1": b[None]}, tmp_path):
        for row, name in zip(result[0], ERRORS, strict=True):
            assert error_in_ulps(name, row, a, b).max() <= ERRORS[name][dtype], name


@needs_host_tools
@devices
@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_that_statements_share(device, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr("iron.codegen.cores.plan", lambda kernel, target, *_: plan(kernel, target, True))
    a, b = (arguments(np.random.default_rng(seed), dtype, 64) for seed in (0, 1))
    design = design_of(assigning(lambda x, y: x / y), *[((64,), dtype)] * 3, device=device)
    assert "_lanes(" in iron.compile(design).aiecc_inputs["kernels.ll"].decode()
    (result,) = on_host(design, {"x0": a[None], "x1": b[None]}, tmp_path)[0]
    assert error_in_ulps("divide", result, a, b).max() <= ERRORS["divide"][dtype]


@needs_host_tools
@devices
def test_locks_and_rotation_over_several_launches(device, tmp_path):
    """A sliding window whose size changes in a loop and a branch, in rings that a launch does not fill evenly."""
    with Design("window", device=device) as design:
        rows, sums = ObjectFifo("rows", (40,), np.int16, depth=4), ObjectFifo("sums", (40,), np.int16, depth=3)

        @core
        def smooth():
            launches = iron.local((), np.int16, persistent=True)
            launches[()] += 1
            for i in iron.range(5):
                above, middle, below = rows.acquire(3)
                with sums.produce() as total:
                    total[:] = above + 2 * middle + below * launches[()]
                    with iron.when(middle[0] > 0):
                        total[1:] -= middle[:-1]
                with iron.when(i % 2 == 0):
                    rows.release(1)
            rows.acquire(4)
            rows.release(4)

        host(design, {rows: 7}, {sums: 5})
    program, data = iron.compile(design), sample(np.random.default_rng(2), (3, 7, 40), np.int16)
    expected = np.concatenate([program.run(rows=launch)["sums"] for launch in data])
    assert_same(run_on_host(program, {"rows": data.reshape(21, 40)}, tmp_path)["sums"], expected)


def _loops(y, x, w):
    y[...] = 0
    for i in iron.range(36):
        y[0, i] = iron.maximum(x[3, i + 1] * 3 - x[2, i], 0)
    for i in iron.range(8):
        for j in iron.range(36):
            for k in iron.range(8):
                y[i + 1, j] += w[i, k].astype(np.int32) * x[k, j]
    for i in iron.range(40):
        y[9, 0] = iron.maximum(y[9, 0], x[0, i])
    for i in iron.range(8):
        y[9, 1:] += x[i, :35]
    for i in iron.range(35):
        y[0, i + 1] += y[0, i]
    for i in iron.range(36):
        y[1, i] += i


LOOPS = _loops, ((10, 36), np.int32), ((8, 40), np.int16), ((8, 8), np.int8)


def test_loops_over_elements_are_vectorised_unless_their_trips_depend_on_each_other():
    (image,) = iron.compile(design_of(*LOOPS)).design.cores.values()
    loops = [stmt for stmt in walk(image.kernel.body) if isinstance(stmt, Loop) and not has_traffic(stmt)]
    calls = plan(image.kernel, TARGETS[NPU2]).calls
    assert [loop in calls for loop in loops] == [True, True, False, False, True, True, False, True]


@needs_host_tools
@devices
def test_loops_over_elements(device, tmp_path):
    rng = np.random.default_rng(3)
    inputs = {f"x{n}": sample(rng, (1, *shape), dtype) for n, (shape, dtype) in enumerate(LOOPS[2:])}
    assert_same(*on_host(design_of(*LOOPS, device=device), inputs, tmp_path))


_CONTRACTION = """{indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
  affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<add>}"""


@needs_host_tools
@devices
def test_the_models_of_the_intrinsics_agree_with_how_aiecc_uses_them(device, tmp_path):
    """aiecc's own lowering of MLIR vector operations must give NumPy's results on the same models."""
    m = 4 if device == "npu1" else 8
    design = design_of(assigning(lambda x: x[:96]), ((96,), np.int32), ((128,), np.int8), device=device)
    program = iron.compile(design)
    (call,) = re.finditer(r"func.call @iron.vector.\d\((%\w+), %\w+, (%\w+), .*", program.mlir)
    y, x, size = *call.groups(), 8 * m
    body = f"""
        %at0 = arith.constant 0 : index
        %at64 = arith.constant 64 : index
        %at80 = arith.constant 80 : index
        %a = vector.load {x}[%at0] : memref<128xi8>, vector<{size}xi8>
        %b = vector.load {x}[%at64] : memref<128xi8>, vector<64xi8>
        %a2 = vector.shape_cast %a : vector<{size}xi8> to vector<{m}x8xi8>
        %b2 = vector.shape_cast %b : vector<64xi8> to vector<8x8xi8>
        %a3 = arith.extsi %a2 : vector<{m}x8xi8> to vector<{m}x8xi32>
        %b3 = arith.extui %b2 : vector<8x8xi8> to vector<8x8xi32>
        %zero = arith.constant dense<0> : vector<{m}x8xi32>
        %c = vector.contract {_CONTRACTION} %a3, %b3, %zero : vector<{m}x8xi32>, vector<8x8xi32> into vector<{m}x8xi32>
        %c2 = vector.shape_cast %c : vector<{m}x8xi32> to vector<{size}xi32>
        vector.store %c2, {y}[%at0] : memref<96xi32>, vector<{size}xi32>
        %d = vector.load {x}[%at0] : memref<128xi8>, vector<64xi8>
        %d2 = vector.bitcast %d : vector<64xi8> to vector<16xi32>
        %e = vector.bitcast %b : vector<64xi8> to vector<16xi32>
        %f = arith.minsi %d2, %e : vector<16xi32>
        %g = vector.reduction <maxsi>, %f : vector<16xi32> into i32
        %h = vector.broadcast %g : i32 to vector<16xi32>
        vector.store %h, {y}[%at64] : memref<96xi32>, vector<16xi32>
        %i = arith.cmpi slt, %d2, %e : vector<16xi32>
        %j = arith.select %i, %h, %e : vector<16xi1>, vector<16xi32>
        vector.store %j, {y}[%at80] : memref<96xi32>, vector<16xi32>
    """
    data = np.random.default_rng(4).integers(-128, 128, (1, 128), np.int8)
    files = {"aie.mlir": program.mlir.replace(call[0], body).encode()}
    (result,) = run_on_host(program, {"in0": data}, tmp_path, files)["out"]
    product = data[0, :size].reshape(m, 8).astype(np.int32) @ data[0, 64:].view(np.uint8).reshape(8, 8)
    d, e = data.view(np.int32).reshape(2, 16)
    assert_same(result[:size], product.ravel())
    assert_same(result[64:], np.append(np.full(16, top := np.minimum(d, e).max()), np.where(d < e, top, e)))


def test_a_function_that_might_overrun_a_pinned_stack_stays_scalar():
    with Design("tight") as design:
        xs, ys = ObjectFifo("xs", (64,), np.float32), ObjectFifo("ys", (64,), np.float32)

        @core(stack=1024)
        def work():
            with xs.consume() as x, ys.produce() as y:
                y[:] = iron.tanh(x)

        host(design, {xs: 1}, {ys: 1})
    program = iron.compile(design, kernels="peano")
    assert "iron.vector" not in program.mlir
    assert re.search(
        r"test_llvm_form.py:\d+: not vectorised: its vector code needs @core\(stack=\d+\)", program.explain()
    )


@devices
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_default_stack_holds_long_expressions(device, dtype):
    def body(y, x):
        y[0] = 0.5 * x * (1 + iron.tanh(0.79788 * (x + 0.044715 * x * x * x)))
        y[1] = 1 / (1 + iron.exp(-x))

    assert scalar_statements(design_of(body, ((2, 64), dtype), ((64,), dtype), device=device)) == []


def test_a_product_takes_the_best_form_that_fits_the_stack():
    design = design_of(
        assigning(lambda x: iron.matmul(x[0], x[1].T)), ((16, 16), np.int32), ((2, 16, 16), np.int8), device="npu1"
    )
    assert scalar_statements(design) == []


def test_equal_statements_share_a_function():
    def body(y, x):
        for row in range(8):
            y[row] = x[row] * 3

    assert (
        iron.compile(design_of(body, *[((8, 64), np.int16)] * 2)).files()["kernels.ll"].count(b"void @iron.vector") == 1
    )


GALLERY = sorted((Path(__file__).parents[2] / "programming_examples").glob("*.py"))
each_example = pytest.mark.parametrize("script", GALLERY, ids=lambda script: script.stem)


@each_example
def test_no_tile_of_an_example_is_left_to_scalar_code(script):
    device = DEVICES[GALLERY.index(script) % 2]
    remarks = scalar_statements(Example.load(script).design(device=device))
    assert [remark for remark in remarks if "an index comes from data" not in remark] == []


@needs_aiecc
@devices
@each_example
def test_every_core_of_an_example_reaches_peano(script, device, tmp_path):
    program = iron.compile(Example.load(script).design(device=device))
    texts = core_ir(program.mlir, tmp_path, program)
    assert len(texts) == len(program.design.cores)
    for text in texts:
        called, defined = (set(re.findall(rf"{verb} void @(iron\.vector\.\d+)", text)) for verb in ("call", "_odr"))
        assert "define void @core_" in text and called == defined
        # A core has no maths library.
        assert all(
            re.match(r"llvm\.(aie2p?|ctlz)\.|(?!llvm)", name) for name in re.findall(r"call [^@]*@([\w.]+)", text)
        )
    assert sum(text.count("call void @iron.vector") for text in texts) >= program.mlir.count("call @iron.vector")


# What Peano's legaliser takes on both generations, and the shuffles that its own headers use on npu2.
_VECTOR = re.compile(
    r"(and|or) (disjoint )?<(16 x i32|32 x i16|64 x i8|8 x i32|16 x i16|32 x i8)>"
    r"|(tail )?call .*@(llvm\.aie2|iron\.)|ret|bitcast|phi|load|store|(extract|insert)value|insertelement <2 x i32>"
)
_VECTOR_ON_NPU2 = re.compile(r"shufflevector|(insert|extract)element <(16 x i32|32 x i16|64 x i8)>")
_SCALAR = re.compile(
    r"(add|sub|mul|and|or|xor|shl|lshr|ashr|icmp|select|[sz]ext|trunc|bitcast|ptrtoint|freeze|phi|load|store|getelementptr"
    r"|br|switch|ret|unreachable|extractvalue|insertvalue|i\d+|\])(\s|$)"
    r"|(tail )?call .*@(iron\.|saturating_add|llvm\.(aie2|assume|experimental\.noalias|[su](min|max)|abs|ctlz|fsh[lr]"
    r"|[su](add|sub)\.(sat|with)))"
)
needs_optimiser = pytest.mark.skipif(not shutil.which("opt-22"), reason="LLVM's opt-22 is not on PATH")


def unselectable(design, directory):
    """What LLVM's optimiser, at aiecc's level, leaves in the whole cores that Peano has no rule for."""
    program, left = iron.compile(design), []
    for core_text in set(core_ir(program.mlir, directory, program)):
        source = re.sub(r"^target triple.*", "", core_text, flags=re.M)
        command = ["opt-22", "--passes=default<O1>", "-S"]
        text = subprocess.run(command, input=source, capture_output=True, check=True, text=True).stdout
        lines = re.findall(r"^ +(?:%\S+ = )?(.*)", text, re.M)
        assert lines
        for line in lines:
            if "<" not in line:
                is_selectable = _SCALAR.match(line)
            else:
                is_selectable = _VECTOR.match(line) or (program.device != "npu1" and _VECTOR_ON_NPU2.match(line))
            if not is_selectable:
                left.append(line)
    return left


def _idioms(y, x, f):
    """What LLVM would make a three-way comparison, a byte swap, a bit reversal, a population count and a copysign."""
    a, b, half, byte = x[0], x[1], x[2].astype(np.uint16), x[3].astype(np.uint8)
    y[0] = (a > b).astype(np.int32) - (a < b).astype(np.int32)
    y[1] = iron.where(a < b, -1, iron.where(a > b, 1, 0))
    y[2] = iron.clip(a, -1, 1)
    y[3] = half << 8 | half >> 8
    y[4] = sum((byte >> bit & 1) << (7 - bit) for bit in range(8))
    y[5] = (a & (a - 1)) == 0
    y[6] = (a & -a) == a
    y[7] = (a >> 31) | (-a).view(np.uint32) >> 31
    results = iron.local((4,), np.float32)
    results[0], results[1] = -f[0], iron.exp(f[1])
    results[2] = (f[2].view(np.int32) & 0x7FFF_FFFF | f[3].view(np.int32) & -(2**31)).view(np.float32)
    y[8:] = results.view(np.int32)


@needs_aiecc
@needs_optimiser
@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_the_optimiser_leaves_only_operations_that_peano_selects(seed, tmp_path):
    device = DEVICES[seed % 2]
    if seed < 4:
        softmax = assigning(lambda x: (e := iron.exp(x - x.max())) / e.sum() + abs(x + x))
        design = design_of(softmax, *[((64,), FLOATS[seed // 2])] * 2, device=device)
    elif seed < 6:
        design = design_of(_idioms, ((12,), np.int32), ((4,), np.int32), ((4,), np.float32), device=device)
    else:
        design = (random_design if seed % 4 < 2 else random_core)(seed, device)[0]
    assert unselectable(design, tmp_path) == []


@needs_aiecc
@needs_optimiser
@devices
def test_the_optimiser_leaves_look_ups_and_nibbles_as_peano_takes_them(device, tmp_path):
    table = np.arange(16, dtype=np.int16) ** 2
    body = assigning(lambda x: iron.constant(table)[x.view(iron.uint4)][::-1])
    assert unselectable(design_of(body, ((128,), np.int16), ((64,), np.uint8), device=device), tmp_path) == []


@needs_aiecc
@needs_optimiser
@each_example
def test_the_optimiser_leaves_only_such_operations_in_the_examples(script, tmp_path):
    assert unselectable(Example.load(script).design(device=DEVICES[GALLERY.index(script) % 2]), tmp_path) == []
