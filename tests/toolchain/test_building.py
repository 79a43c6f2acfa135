"""`iron build --xclbin`, `--elf` and `iron doctor`, with stand-ins for whichever of AMD's tools cannot be had."""

import os
import shutil
import signal
import sys
from pathlib import Path

import fake_pyxrt
import pytest
from containers import assembled, linked_core
from hardware_designs import many_arguments, running_sum
from peer import needs_aiecc
from standins import Tools

import iron
from iron.cli import main
from iron.emit.image import image_xclbin
from iron.formats import image, xclbin
from iron.toolchain import images

DESIGN = """from hardware_designs import calling
import iron, numpy as np
SIGNATURE = [iron.In((16,), np.int32), iron.Out((16,), np.int32)]
def design(flag: str = "-DN=1", device: str = "npu2", source: str = "-kernels $(é).cc") -> iron.Design:
    flags = [] if source.endswith(".o") else [flag, "-Iinclude dir"]
    kernels = [iron.ExternalKernel(name, source, SIGNATURE, flags=flags) for name in ("first", "second")]
    return calling(*kernels, device=device)
"""
SOURCE, HEADER = Path("my project/-kernels $(é).cc"), Path("my project/include dir/shared.h")


@pytest.fixture
def build(tmp_path, monkeypatch, capsys):
    """Runs `iron build` on a design whose two kernels share a source, and gives (status, output)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    HEADER.parent.mkdir(parents=True)
    HEADER.write_text("// one\n")
    SOURCE.write_text('#include "shared.h"\n')
    Path("my project/design.py").write_text(DESIGN)

    def run(*options, design="my project/design.py"):
        return main(["build", design, *options]), "".join(capsys.readouterr())

    return run


@pytest.fixture
def tools(tmp_path, monkeypatch):
    return Tools(tmp_path / "tools", monkeypatch)


def snapshot(cache):
    """What was built, and what the tools have left in the cache. Our own compiled code is good even if a tool fails."""
    folders = [Path("build"), *(path for path in cache.iterdir() if path.name not in ("routines", "statements"))]
    return {path: path.read_bytes() for top in folders for path in (top, *top.rglob("*")) if path.is_file()}


@pytest.mark.parametrize(("device", "target"), [("npu1", "aie2"), ("npu2", "aie2p")])
def test_the_tools_get_their_flags_and_paths_as_single_words(build, tools, device, target):
    status, output = build("--xclbin", "-D", f"device={device}", "-D", "flag=-DTEXT='a b'; $HOME")
    assert status == 0 and "aie.xclbin" in output
    (compiler,), (aiecc,) = tools.calls("clang++", "-c"), tools.calls("aiecc", "aie.mlir")
    assert {f"--target={target}-none-unknown-elf", "-DTEXT='a b'; $HOME", str(SOURCE.resolve())} <= set(compiler)
    assert f"-I{tools.root / 'include'}" in compiler
    assert {"--get-xclbin", f"--peano={tools.root / 'peano'}"} <= set(aiecc)
    assert Path("build/aie.mlir").read_text().count('link_with = "kernels.o"') == 2


def test_each_flow_leaves_only_its_own_files(build, tools):
    def files(*options):
        assert build(*options)[0] == 0
        always = {".iron-build", "aie.mlir", "config.bin", "insts.bin", "kernels.ll"}
        return {path.name for path in Path("build").iterdir()} - always

    assert files("--xclbin", "--logical", "--cdo") == {"aie.xclbin", "logical.mlir", "config.cdo"}
    assert files("--elf") == {"aie.elf"}
    assert files("--elf", "-D", "device=npu1") == {"aie.xclbin", "insts.elf"}
    assert files() == set()
    assert build("--elf", "--flow", "xclbin") == (
        1,
        "error: --elf cannot be built for --flow xclbin\n  hint: leave --flow out\n",
    )
    assert "has its control code in aie.elf" in build("--elf", "--insts-elf")[1]


def test_the_cache_follows_sources_headers_flags_and_versions(build, tools, monkeypatch):
    def runs(*options):
        tools.log.write_text("")
        assert build("--xclbin", *options)[0] == 0
        return len(tools.calls("clang++", "-c")), len(tools.calls("aiecc", "aie.mlir"))

    assert runs() == (1, 1)
    SOURCE.touch()
    assert runs() == (0, 0)
    HEADER.write_text("// two\n")
    assert runs() == (1, 1)
    (SOURCE.parent / "shared.h").write_text("// found first\n")
    assert runs() == (1, 1)
    SOURCE.write_text("// nothing\n")
    assert runs() == (1, 1)
    assert runs("-D", "flag=-O3") == (1, 0)
    assert runs("--no-optimize", "--run-once") == (0, 1)
    monkeypatch.setenv("STANDIN_VERSION", "3")
    assert runs() == (1, 1)
    for path in tools.cache.glob("*/aie.xclbin"):
        path.unlink()
    assert runs() == (0, 1)


def test_an_object_file_is_linked_as_it_is(build, tools):
    for contents in ("one", "two", "one"):
        Path("my project/made before.o").write_text(contents)
        assert build("--xclbin", "-D", "source=made before.o")[0] == 0
    assert (len(tools.calls("clang++", "-c")), len(tools.calls("aiecc", "aie.mlir"))) == (0, 2)


def test_the_elf_of_a_run_time_size_holds_that_launchs_code(build, tools):
    assert build("--elf", "-P", "rows=3", design="hardware_designs:running_sum")[0] == 0
    ((_, code, _, name),) = image.read(Path("build/aie.elf").read_bytes()).codes
    assert name == "main:sequence" and not tools.log.read_text()
    program = iron.compile(running_sum(), flow="elf")
    assert code == Path("build/insts.bin").read_bytes() == program.sequence().control_code_for(rows=3)
    assert code != program.control_code


@pytest.mark.parametrize(
    ("printed", "words"),
    [
        (
            "ld.lld: error: undefined symbol: second\n>>> referenced by core_0_2",
            ["does not define kernel 'second'", 'extern "C"'],
        ),
        (
            "ld.lld: error: section '.text' will not fit in region 'program'\naiecc: edge (key 'main_core_0_2') failed",
            ["cannot build core 'caller'", "@core(stack=stack)", "16384 bytes", "| ld.lld: error"],
        ),
        (
            "aiecc: ShellCommand: tool 'xclbinutil' not found in search paths",
            ["xclbinutil was not found", "install XRT"],
        ),
        ("aie.mlir:2:1: error: no\n" + "more\n" * 999, ["cannot build design 'calling'", "hardware_designs.py:"]),
        ("interrupt", ["interrupted"]),
    ],
    ids=["undefined", "too large", "missing", "refused", "interrupted"],
)
def test_a_failure_is_one_message_and_spoils_nothing(build, tools, monkeypatch, request, printed, words):
    # A shell starts its background jobs with interrupts ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    build("--xclbin")
    before = snapshot(tools.cache)
    monkeypatch.setenv("STANDIN_FAILURE", printed)
    status, output = build("--xclbin", "--run-once")
    assert status and all(word in output for word in words) and len(output.splitlines()) < 20, output
    assert snapshot(tools.cache) == before


def test_missing_tools_and_sources(build, tools, monkeypatch):
    def fails(*words):
        status, output = build("--xclbin")
        assert status == 1 and all(word in output for word in words) and not Path("build").exists(), output

    tools.cache.write_text("not a directory")
    fails("cannot be written", "IRON_CACHE")
    SOURCE.write_text("#error")
    fails("design.py:6:", "Peano cannot compile kernel", f"{SOURCE.resolve()}:1:2: error: as asked")
    SOURCE.unlink()
    fails(f"is in {SOURCE.resolve()}, and there is no such file")
    (tools.root / "bin/aiecc").write_text("not a program")
    fails("aiecc cannot be run")
    monkeypatch.setenv("PEANO_INSTALL_DIR", "nowhere")
    fails("Peano was not found", "PEANO_INSTALL_DIR")
    (tools.root / "bin/aiecc").unlink()
    fails("aiecc was not found", "iron doctor")


@pytest.fixture(autouse=True)
def no_npu(tmp_path, monkeypatch):
    """So that `iron doctor` finds none, whatever this machine has."""
    monkeypatch.setattr("iron.runtime.hardware.node.SYSFS", tmp_path)


def doctor(capsys):
    assert main(["doctor"]) == 0
    return " ".join(capsys.readouterr().out.split())


def test_doctor_says_how_to_get_what_is_missing(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PEANO_INSTALL_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "pyxrt", None)
    output = doctor(capsys)
    assert all(f"{name} missing" in output for name in ("aiecc", "Peano", "xclbinutil", "pyxrt", "NPU"))
    assert "github.com/Xilinx/mlir-aie" in output and "peano: needs aiecc, Peano" in output
    assert "check and run: ready" in output and "--backend npu: needs NPU" in output


def test_doctor_tries_aiecc_and_pyxrt(tools, monkeypatch, capsys):
    fake_pyxrt.install(monkeypatch)
    output = doctor(capsys)
    assert "aiecc unfit" in output and "which finds NPU Strix" in output and "--backend xrt: ready" in output


def test_doctor_sees_another_distribution_with_our_packages_name(tools, tmp_path, monkeypatch, capsys):
    other = tmp_path / "site/iron-0.3.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Name: iron\nVersion: 0.3\n")
    (other / "RECORD").write_text("iron/__init__.py,,\n")
    (other / "top_level.txt").write_text("iron\n")
    monkeypatch.syspath_prepend(other.parent)
    assert "package unfit a package named iron is also installed by iron" in (output := doctor(capsys))
    assert "`pip uninstall iron`" in output and "check and run: needs package" in output


@pytest.fixture
def real_aiecc(tmp_path, monkeypatch):
    names = [name for name in ("xclbinutil", "bootgen") if not shutil.which(name)]
    (tmp_path / "core.elf").write_bytes(linked_core("aie2p", {"__start": bytes(64)}))
    monkeypatch.setenv("STANDIN_CORE", str(tmp_path / "core.elf"))
    return Tools(tmp_path / "tools", monkeypatch, names, keep_path=True)


@needs_aiecc
@pytest.mark.parametrize(
    ("code", "words"),
    [
        (bytes(20_000), "core 'caller' has 20000 bytes of program"),
        (assembled("aie2p", ("paddxm [{p:sp}], {i:#", "sp", 8192)), "core 'caller' needs 8192 bytes of stack"),
    ],
    ids=["program", "stack"],
)
def test_what_the_real_aiecc_links_is_held_to_the_cores_memories(build, real_aiecc, tmp_path, code, words):
    (tmp_path / "core.elf").write_bytes(linked_core("aie2p", {"__start": code}))
    status, output = build("--xclbin")
    assert status == 1 and words in output and not Path("build").exists(), output


@needs_aiecc
def test_doctor_accepts_the_real_aiecc(real_aiecc, capsys):
    assert "aiecc ok" in (output := doctor(capsys)) and "--kernels peano: ready" in output


@needs_aiecc
@pytest.mark.parametrize(("flag", "name"), [("--xclbin", "aie.xclbin"), ("--elf", "aie.elf")])
def test_the_real_aiecc_takes_our_flags_and_finds_our_objects(build, real_aiecc, flag, name):
    status, output = build(flag)
    assert status == 0 and Path("build", name).stat().st_size, output
    assert all(len(real_aiecc.calls(tool)) == 1 for tool in ("opt", "llc", "clang"))


@needs_aiecc
def test_the_real_aieccs_xclbin_has_the_sections_that_we_would_write(real_aiecc):
    if not shutil.which("xclbinutil", path=os.environ["PATH"].partition(os.pathsep)[2]):
        pytest.skip("xclbinutil is not on PATH")
    program = iron.compile(many_arguments("npu2_3col"), flow="xclbin", kernels="peano")
    theirs, ours = xclbin.sections(program.xclbin), xclbin.sections(image_xclbin(program.design, {}))
    assert xclbin.decode(program.xclbin) == (3, tuple(range(6)), (program.pdi,))
    assert xclbin.decode(image_xclbin(program.design, {}))[:2] == (3, tuple(range(6)))
    assert list(theirs) == list(ours)
    assert [kind for kind in ours if ours[kind] != theirs[kind]] == [xclbin.Kind.AIE_PARTITION, xclbin.Kind.METADATA]


@needs_aiecc
def test_the_real_aieccs_errors_point_at_the_core(build, real_aiecc):
    (real_aiecc.root / "peano/bin/llc").write_text("#!/bin/sh\necho 'LLVM ERROR: unable to legalize' >&2; exit 1\n")
    assert "aiecc cannot build core 'caller'" in (output := build("--xclbin")[1]) and "unable to legalize" in output
    program = iron.compile(running_sum())
    broken = program.files() | {"aie.mlir": program.mlir.replace("aie.use_lock", "aie.abuse_lock", 1).encode()}
    with pytest.raises(iron.IronError, match=r"(?s)hardware_designs.py:\d+: aiecc cannot build core 'add'.*abuse_lock"):
        images.build_xclbin(program.design, broken)
