"""C++ kernels as part of our own cores, from objects that are assembled here and from real ones."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from containers import needs_binaries, real
from kernels import design_of
from object_files import function, object_file, spaced
from peer import needs_aiecc, tool
from standins import Tools

import iron
from iron import ExternalKernel, In, InOut, Out, bfloat16
from iron.codegen.machine.objects.linking import link_objects
from iron.formats import core_elf, elf_file
from iron.ir.diagnostics import Loc
from iron.ir.kernel import External
from iron.toolchain.kernels import kernel_objects

ARCHITECTURES = {"npu1": "aie2", "npu2": "aie2p"}
both = pytest.mark.parametrize("device", ARCHITECTURES)
I32, F32 = np.int32, np.float32
LOOK_UP_TABLE = Path(os.environ.get("IRON_MORE_BINARIES", "absent"), "amd/examples/sigmoid/extern_func.o")


def busy_cycles(program):
    profile = program.profile()
    return profile.cores[0].busy * profile.estimate.record.cycles


def saved(folder, device, functions, data=None, name="kernels é.o"):
    (folder / name).write_bytes(object_file(ARCHITECTURES[device], functions, data))
    return folder / name


def counting(folder, device, frame=64, **options):
    """y[0] = x[0] + table[n] + the calls so far, with the table behind a pointer and the sum in another function."""
    architecture = ARCHITECTURES[device]
    main = function(
        architecture,
        *("movxm p2, @pointer", "lda p2, [p2, #0]", "mov dj0, r0", "lda r1, [p2, dj0]", "lda r2, [p0, #0]"),
        *("mov p6, p1", "jl @count", "st r0, [p6, #0]"),
    )
    count = function(
        architecture,
        *("movxm p2, @calls", "lda r3, [p2, #0]", "add r0, r1, r2", "add r0, r0, r3", "add r3, r3, #1"),
        "st r3, [p2, #0]",
        frame=frame,
    )
    data = {"table": [7, 100, 200, 300], "pointer": ["@table+4"], "calls": [0], "unused": [0] * 1000}
    path = saved(folder, device, {"unreached": spaced("jl @nowhere"), "step": main, "count": count}, data)
    step = ExternalKernel("step", path, [In((1,), I32), Out((1,), I32), I32], **options)
    return design_of(lambda y, x: step(x, y, 4), ((1,), I32), ((1,), I32), device=device, objects=3)


@both
@pytest.mark.parametrize("backend", ["sim", "vliw"])
def test_a_kernel_with_no_twin_runs_with_its_tables_and_keeps_its_statics(tmp_path, device, backend):
    program = iron.compile(counting(tmp_path, device))
    assert program.kernels == "aie2" and not program.unchecked
    x = np.array([[10], [20], [30]], I32)
    assert program.run(x0=x, backend=backend)["y"].ravel().tolist() == [210, 221, 232]
    assert program.run(x0=x, backend=backend)["y"].ravel().tolist() == [213, 224, 235]


def test_static_variables_are_restored_when_the_array_loses_them(tmp_path):
    session, x = iron.compile(counting(tmp_path, "npu2")).load(), np.array([[10], [20], [30]], I32)
    session.run(x0=x)
    session.inject_state_loss()
    assert session.run(x0=x)["y"].ravel().tolist() == [213, 224, 235]


@both
def test_the_image_needs_no_tool_and_the_profile_has_its_cycles(tmp_path, device, monkeypatch):
    monkeypatch.setenv("PATH", "")
    program = iron.compile(counting(tmp_path, device))
    buffers = [np.ones((3, 1), I32), np.zeros((3, 1), I32), np.zeros(8, I32)]
    (cycles,) = iron.sim.replay(program.xclbin, program.control_code, buffers).cycles.values()
    assert buffers[1].ravel().tolist() == [201, 202, 203]
    assert cycles > 800 and busy_cycles(program) == pytest.approx(cycles, rel=0.05)
    assert "C++ kernel 'step' is linked in, and adds 128 bytes of stack" in program.explain()


@both
def test_the_default_simulator_prefers_a_twin(tmp_path, device):
    program = iron.compile(counting(tmp_path, device, twin=lambda x, y, n: y.fill(-1)))
    x = np.zeros((3, 1), I32)
    assert program.run(x0=x)["y"].ravel().tolist() == [-1, -1, -1]
    assert program.run(x0=x, backend="vliw")["y"].ravel().tolist() == [200, 201, 202]


@both
def test_the_stack_is_read_from_the_object_and_a_smaller_declaration_is_refused(tmp_path, device):
    (core,) = iron.compile(counting(tmp_path, device, frame=2048)).design.cores.values()
    assert core.stack >= 2048 + 64
    words = r"(?s)test_linking.py:\d+: kernel 'step' declares stack=1024, but .* 2112 bytes.*2048 for count"
    with pytest.raises(iron.DesignError, match=words):
        iron.compile(counting(tmp_path, device, frame=2048, stack=1024))


def test_an_object_for_the_other_device_or_without_the_function_is_refused(tmp_path):
    path = saved(tmp_path, "npu1", {"_Z4fillPi": spaced("ret lr")})
    design = {
        device: design_of(ExternalKernel("fill", path, [Out((1,), I32)]), ((1,), I32), device=device)
        for device in ARCHITECTURES
    }
    with pytest.raises(iron.DesignError, match=r"test_linking.py:\d+: .* is compiled for aie2, but npu2 has aie2p"):
        iron.compile(design["npu2"])
    with pytest.raises(iron.DesignError, match=r"(?s)has no function 'fill'.*it has '_Z4fillPi'.*extern \"C\""):
        iron.compile(design["npu1"])


def test_what_our_linker_cannot_supply_is_left_to_aiecc_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    path = saved(tmp_path, "npu2", {"fill": function("aie2p", "jl @sinf")})
    program = iron.compile(
        design_of(ExternalKernel("fill", path, [Out((1,), I32)], stack=99), ((1,), I32), device="npu2")
    )
    assert program.kernels == "peano" and "since it uses sinf" in program.explain()
    with pytest.raises(iron.SimulationError, match=r"(?s)has no NumPy twin.*since it uses sinf"):
        program.run()
    with pytest.raises(iron.IronError, match=r"(?s)aiecc was not found.*since it uses sinf"):
        _ = program.xclbin


def test_a_fault_in_a_kernel_names_its_function(tmp_path):
    path = saved(tmp_path, "npu2", {"fill": function("aie2p", "movxm p0, #16", "st r0, [p0, #0]")})
    program = iron.compile(design_of(ExternalKernel("fill", path, [Out((1,), I32)]), ((1,), I32), device="npu2"))
    with pytest.raises(iron.SimulationError, match=r"(?s)where there is no memory.*in the C\+\+ function fill"):
        program.run()


RUNTIME = {
    "__addsf3": (F32, np.add),
    "__subsf3": (F32, np.subtract),
    "__mulsf3": (F32, np.multiply),
    "__divsf3": (F32, np.divide),
    "__divsi3": (I32, lambda a, b: (a - np.fmod(a, b)) // b),
    "__modsi3": (I32, np.fmod),
    "__udivsi3": (np.uint32, np.floor_divide),
    "__umodsi3": (np.uint32, np.remainder),
    "__floatsisf": (I32, lambda a: a.astype(F32)),
    "__floatunsisf": (np.uint32, lambda a: a.astype(F32)),
    "__fixsfsi": (F32, lambda a: np.where(np.isnan(a), 0, a).astype(I32)),
}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def through_runtime(folder, device, name, *operands):
    lines = "lda r1, [p0, #0]", "lda r2, [p0, #4]", "mov p6, p1", f"jl @{name}", "st r0, [p6, #0]"
    path = saved(folder, device, {"apply": function(ARCHITECTURES[device], *lines)})
    apply = ExternalKernel("apply", path, [In((2,), I32), Out((1,), I32)])
    design = design_of(lambda y, x: apply(x, y), ((1,), I32), ((2,), I32), device=device, objects=len(operands[0]))
    return iron.compile(design).run(x0=np.stack([operands[0], operands[-1]], 1).view(I32))["y"].ravel()


@both
@pytest.mark.parametrize("name", RUNTIME)
def test_the_arithmetic_of_the_c_runtime(tmp_path, device, name):
    dtype, meaning = RUNTIME[name]
    values = np.random.default_rng(0).uniform(-1, 1, (2, 40)) * [[2e9], [900]] + 1000 * np.array([[0], [1]])
    values[1, ::2] *= -1
    operands = list(values.astype(dtype if dtype is F32 else np.int64).astype(dtype))[
        : 1 if "float" in name or "fix" in name else 2
    ]
    assert (through_runtime(tmp_path, device, name, *operands) == meaning(*operands).view(I32)).all()


@pytest.mark.parametrize("name", [*COMPARISONS, "unord"])
def test_the_comparisons_of_the_c_runtime(tmp_path, name):
    a, b = (each.ravel() for each in np.meshgrid(*[np.array([-2, -0.0, 0, 3, np.inf, np.nan], F32)] * 2))
    result = through_runtime(tmp_path, "npu2", f"__{name}sf2", a, b)
    if name == "unord":
        assert ((result != 0) == np.isnan(a + 0 * np.minimum(b, 9))).all()
    else:
        assert (COMPARISONS[name](result, 0) == COMPARISONS[name](a, b)).all()


def at_two_shapes(folder, device):
    copy_last = "mov dj0, r0", "lda r1, [p0, dj0]", "st r1, [p1, #0]"
    path = saved(folder, device, {"last": function(ARCHITECTURES[device], *copy_last)})
    short, long = (ExternalKernel("last", path, [In((n,), I32), Out((1,), I32), I32]) for n in (4, 16))

    def body(y, a, b):
        long(b, y[:1], 60)
        short(a, y[1:], 12)

    return iron.compile(design_of(body, ((2,), I32), ((4,), I32), ((16,), I32), device=device))


@both
def test_one_function_at_several_shapes(tmp_path, device):
    result = at_two_shapes(tmp_path, device).run(x0=np.arange(4, dtype=I32)[None], x1=np.arange(16, dtype=I32)[None])
    assert result["y"].tolist() == [[15, 3]]


@needs_aiecc
def test_aiecc_lowers_one_function_at_several_shapes(tmp_path):
    for name, data in at_two_shapes(tmp_path, "npu2").aiecc_inputs.items():
        (tmp_path / name).write_bytes(data)
    tool(tmp_path, "aiecc", "--no-progress", "--output-dir=o", "--get=peano-compat_{0}.ll", "aie.mlir")
    (lowered,) = tmp_path.glob("o/*.ll")
    assert len(re.findall(r"call void @last\(ptr [^,]+, ptr [^,]+, i32 \d+\)", lowered.read_text())) == 2


def test_source_as_a_string_and_each_build_of_it_under_a_name_of_its_own(tmp_path, monkeypatch):
    tools = Tools(tmp_path, monkeypatch)
    source = 'extern "C" void fill(int *y) { /* é */ y[0] = %d; }'
    builds = [ExternalKernel("fill", source % n, [Out((1,), I32)], stack=64) for n in (1, 2, 1)]
    program = iron.compile(design_of(lambda y: [build(y) for build in builds], ((1,), I32), device="npu2"))
    assert re.findall(r"func.call @(\w+)", program.mlir) == ["fill", "fill_build2", "fill"]
    assert list(kernel_objects(program.design).values()) == [(source % n).encode() for n in (1, 2)]
    first, second = tools.calls("clang++", having="-c")
    assert "-Dfill=fill_build2" in second and "-Dfill=fill_build2" not in first


# Objects that Peano made.


@pytest.fixture
def attention():
    (path,) = real("flash_attention_kernel_fusion_build/attn.o")
    return path


@needs_binaries
def test_real_functions_are_linked_to_the_bytes_that_peanos_linker_gave(attention):
    checked = set()
    for path in attention.parent.glob("main_core_*.elf"):
        (text,) = core_elf.texts(elf_file.read(path.read_bytes()))
        theirs = {symbol.name: symbol for symbol in text.functions}
        names = [each.name for each in elf_file.read(attention.read_bytes()).symbols() if each.is_function]
        kernels = [External(name, "", (), None, None, Loc("", 0), object_file=attention.read_bytes()) for name in names]
        linked = link_objects(tuple(kernel for kernel in kernels if kernel.name in theirs))
        code = bytearray(linked.routine.code)
        for relocation in linked.routine.relocations:
            offset = linked.routine.labels[relocation.symbol.name]
            (home,) = [each for each in linked.functions if 0 <= offset - each.value < each.size]
            relocation.apply(code, 0, theirs[home.name].value + offset - home.value)
        for each in linked.functions:
            assert code[each.value :][: each.size] == text.code[theirs[each.name].value :][: each.size]
            checked.add(each.name)
    assert {"fused_softmax", "matmul_a_b_bf16"} <= checked


@needs_binaries
def test_real_kernels_run_beside_our_own_statements(attention):
    spec = (64, 64), bfloat16
    copy = ExternalKernel("copy_tile", attention, [In(*spec), Out(*spec)])
    add = ExternalKernel("add_gp_g", attention, [In(*spec), InOut(*spec)])

    def body(y, a, b):
        copy(a, y)
        add(b, y)
        y[:] = y * 2

    program = iron.compile(design_of(body, spec, spec, spec, device="npu2", objects=2))
    a, b = np.random.default_rng(0).integers(-50, 50, (2, 2, 64, 64)).astype(bfloat16)
    buffers = [a, b, np.zeros_like(a)]
    (cycles,) = iron.sim.replay(program.xclbin, program.control_code, buffers).cycles.values()
    assert (buffers[2] == (a + b) * 2).all() and (program.run(x0=a, x1=b)["y"] == buffers[2]).all()
    assert busy_cycles(program) == pytest.approx(cycles, rel=0.05)


@pytest.mark.skipif(not LOOK_UP_TABLE.is_file(), reason="IRON_MORE_BINARIES names no folder of real binaries")
def test_a_real_function_reads_its_tables_when_another_object_calls_it(tmp_path):
    lines = "mov p6, p1", "vlda wl0, [p0, #0]", "jl @getExpBf16", "vst.conv.bf16.fp32 bml0, [p6, #0]"
    spec = (16,), bfloat16
    exp = ExternalKernel("exp", saved(tmp_path, "npu1", {"exp": function("aie2", *lines)}), [In(*spec), Out(*spec)])
    tables = ExternalKernel("getExpBf16", LOOK_UP_TABLE, [])

    def body(y, x):
        tables()
        exp(x, y)

    x = np.linspace(-4, 4, 64).astype(bfloat16).reshape(4, 16)
    y = iron.compile(design_of(body, spec, spec, device="npu1", objects=4)).run(x0=x)["y"]
    np.testing.assert_allclose(y.astype(F32), np.exp(x.astype(F32)), rtol=0.03)
