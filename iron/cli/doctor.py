"""Say whether this machine's NPU can be used, which of AMD's tools are present, and how to get the rest.

Compiling and simulating need neither. If there is an NPU, a small design is launched on it, and then the self-test of
our machine code. All of that is also written to a report, which can be attached to a bug.
"""

import argparse
import platform
import re
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import iron
from iron.cli import installation
from iron.cli.files import write_all
from iron.device.tiles import Generation
from iron.ir.diagnostics import IronError

if TYPE_CHECKING:
    from iron.runtime.hardware.self_test.verdict import Verdict


class Finding(NamedTuple):
    """The outcome of one check, and what to do about it."""

    state: str
    detail: str
    advice: str | None = None
    verdict: "Verdict | None" = None


_NO_NPU = Finding("untried", "there is no NPU of a known generation")


def configure(parser: argparse.ArgumentParser) -> None:
    """`iron doctor` has no options."""
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="where to write the report")


def execute(arguments: argparse.Namespace) -> None:
    """Run every check, and print the findings."""
    from iron.emit.text import render
    from iron.ir.cache import cache_directory

    checks: dict[str, Callable[[], Finding]] = {
        "package": _package,
        "NPU": _npu,
        "launch": _launch,
        "self-test": _self_test,
        "pyxrt": _pyxrt,
        "aiecc": _aiecc,
        "Peano": _peano,
        "xclbinutil": _xclbinutil,
    }
    findings: dict[str, Finding] = {}
    for name, check in checks.items():
        if name == "self-test" and findings["launch"].state == "unfit":
            findings[name] = Finding("untried", "it needs launches to work")
        else:
            findings[name] = _attempt(name, check)
    uses = {
        "iron build, check and run": ("package",),
        "iron run --backend npu": ("NPU", "launch", "self-test"),
        "iron run --backend xrt": ("pyxrt", "self-test"),
        "C++ kernels": ("Peano",),
        "--kernels peano": ("aiecc", "Peano"),
        "an xclbin of that": ("aiecc", "Peano", "xclbinutil"),
    }
    lacking = {use: [n for n in needs if findings[n].state in ("missing", "unfit")] for use, needs in uses.items()}
    summary = render("doctor.txt.j2", findings=findings, lacking=lacking, cache=cache_directory())
    print(summary, end="")
    system = f"iron {installation.version()}, Python {platform.python_version()}, {platform.platform()}"
    report = render("doctor_report.txt.j2", system=system, summary=summary, verdict=findings["self-test"].verdict)
    path = arguments.output or cache_directory() / "doctor.txt"
    write_all(path.parent, {path.name: report.encode()})
    print(f"report: {path}")


def _attempt(name: str, check: Callable[[], Finding]) -> Finding:
    from iron.toolchain.tools import SOURCES

    try:
        return check()
    except IronError as error:
        return Finding("missing", error.message, SOURCES.get(name, error.hint))


def _package() -> Finding:
    if error := installation.clash():
        return Finding("unfit", error.message, error.hint)
    return Finding("ok", str(Path(__file__).parents[1]))


def _npu() -> Finding:
    from iron.runtime.hardware.driver import open_npu
    from iron.runtime.hardware.interface import generation_of

    with closing(open_npu()) as npu:
        generation = generation_of(npu.name)
    device = f"device={generation.name!r}" if generation else "generation unknown"
    return Finding("ok", f"{npu.name}: {device}, {npu.metadata.cols} columns, firmware {npu.firmware}")


def _reachable_npu() -> tuple[str, Generation] | None:
    """The first back end that finds an NPU of a known generation."""
    from iron.runtime.hardware import HARDWARE_BACKENDS, open_npu
    from iron.runtime.hardware.interface import generation_of

    for backend in HARDWARE_BACKENDS:
        with suppress(IronError), closing(open_npu(backend)) as npu:
            if generation := generation_of(npu.name):
                return backend, generation
    return None


def _launch() -> Finding:
    """A copy through a memory tile, which tries the driver, the firmware and the DMAs, and no core."""
    if not (reachable := _reachable_npu()):
        return _NO_NPU
    backend, generation = reachable
    values = np.arange(64, dtype=np.int32)
    try:
        with _probe(generation.name).load(backend) as session:
            copy = session.run(a=values)["b"]
    except IronError as error:
        return Finding("unfit", error.message, error.hint)
    if not np.array_equal(copy, values):
        return Finding("unfit", "a copy through the array came back changed", "report this, with these lines")
    return Finding("ok", "a copy through the array came back unchanged")


def _self_test() -> Finding:
    """It is run afresh, and its verdict replaces the one that launches go by."""
    from iron.runtime.hardware.self_test.guard import verdict_of

    if not (reachable := _reachable_npu()):
        return _NO_NPU
    try:
        verdict = verdict_of(*reachable, again=True)
    except IronError as error:
        return Finding("unfit", error.message, error.hint)
    assert verdict
    if verdict.fatal_faults:
        advice = "only designs compiled with --kernels peano are launched; please attach the report to a bug"
        return Finding("unfit", verdict.summary(), advice, verdict)
    if verdict.faults:
        advice = "designs run without hardware loops, which is slower; please attach the report to a bug"
        return Finding("ok", verdict.summary(), advice, verdict)
    return Finding("ok", f"all {verdict.probes} probes of our machine code agree with the simulator", None, verdict)


def _probe(device: str = "npu2") -> "iron.Program":
    with iron.Design("probe", device=device) as design:
        source, result = design.input("a", (64,), np.int32), design.output("b", (64,), np.int32)
        inward = iron.ObjectFifo("inward", (16,), np.int32)
        outward = inward.forward()
        with iron.runtime_sequence():
            inward.fill(source)
            outward.drain(result)
    return iron.compile(design)


def _aiecc() -> Finding:
    """A build from source may not know its commit, so it is also tried on a small design."""
    from iron.toolchain import tools

    path, program = tools.find("aiecc"), _probe()
    commit = re.search(r"SHA:\s*([0-9a-f]{7,})", tools.version(path))
    detail = f"{path}, commit {commit[1] if commit else 'unknown'}"
    with tempfile.TemporaryDirectory(prefix="iron-") as scratch:
        Path(scratch, "aie.mlir").write_text(program.mlir)
        tools.run([path, "--no-progress", "--get-npu-insts", "--npu-insts-name=insts.bin", "aie.mlir"], Path(scratch))
        derived = [file.read_bytes() for file in Path(scratch).glob("insts.bin")]
    if derived != [program.control_code]:
        fault = "derives other control code from" if derived else "refuses"
        return Finding("unfit", f"{detail}; it {fault} a sample of our MLIR", tools.SOURCES["aiecc"])
    pinned = commit and commit[1][:7] == tools.AIECC_COMMIT[:7]
    advice = None if pinned else f"iron is checked against commit {tools.AIECC_COMMIT}"
    return Finding("ok", f"{detail}; it derives our control code from a sample of our MLIR", advice)


def _peano() -> Finding:
    from iron.toolchain import tools

    path = tools.peano()
    version, targets = tools.version(path), tools.run([path, "--print-targets"])[1]
    detail = f"{path}, {version.partition(chr(10))[0]}"
    if "aie2p" not in targets:
        return Finding("unfit", f"{detail}; it has no aie2p target", tools.SOURCES["Peano"])
    advice = f"mlir-aie {tools.AIECC_COMMIT} is tested with llvm-aie {tools.PEANO_VERSION}+{tools.PEANO_COMMIT}"
    return Finding("ok", detail, None if tools.PEANO_COMMIT in version else advice)


def _xclbinutil() -> Finding:
    from iron.toolchain import tools

    path = tools.find(tools.xclbinutil())
    version = re.search(r"\d+\.\d+\.\d+", tools.version(path))
    detail = f"{path}, version {version[0] if version else 'unknown'}"
    if "AIE_PARTITION" not in tools.run([path, "--list-sections"])[1]:
        return Finding("unfit", f"{detail}; it lists no AIE_PARTITION section", tools.SOURCES["xclbinutil"])
    return Finding("ok", detail)


def _pyxrt() -> Finding:
    from iron.runtime.hardware import xrt

    module = xrt.import_pyxrt()
    with closing(xrt.open_npu()) as npu:
        detail = f"{module.__file__}, which finds {npu.name}"
    advice = "it has no scratchpad call, so update XRT or compile with flow='xclbin'"
    return Finding("ok", detail, None if xrt.has_full_elf(module) else advice)
