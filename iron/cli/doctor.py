"""Say which of AMD's tools and hardware are present, whether they fit, and how to get the rest.

Compiling and simulating need none of them.
"""

import argparse
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import iron
from iron.ir.diagnostics import IronError


class Finding(NamedTuple):
    state: str
    detail: str
    advice: str | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def execute(arguments: argparse.Namespace) -> None:
    from iron.emit.text import render
    from iron.ir.cache import cache_directory

    checks: dict[str, Callable[[], Finding]] = {
        "aiecc": _aiecc,
        "Peano": _peano,
        "xclbinutil": _xclbinutil,
        "aiebu-asm": _aiebu,
        "pyxrt": _pyxrt,
        "NPU": _npu,
    }
    findings = {name: _attempt(name, check) for name, check in checks.items()}
    building = ("aiecc", "Peano")
    uses = {
        "iron build --xclbin": (*building, "xclbinutil"),
        "iron build --elf": (*building, "aiebu-asm"),
        "iron run --backend xrt": (*building, "xclbinutil", "pyxrt", "NPU"),
    }
    lacking = {use: [n for n in needs if findings[n].state in ("missing", "unfit")] for use, needs in uses.items()}
    print(render("doctor.txt.j2", findings=findings, lacking=lacking, cache=cache_directory()), end="")


def _attempt(name: str, check: Callable[[], Finding]) -> Finding:
    from iron.toolchain.tools import SOURCES

    try:
        return check()
    except IronError as error:
        return Finding("missing", error.message, SOURCES[name])


def _probe() -> "iron.Program":
    with iron.Design("probe") as design:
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


def _aiebu() -> Finding:
    from iron.toolchain import tools

    path = tools.find("aiebu-asm")
    # The help is wrapped in the middle of words.
    if "aie2_config" not in "".join(tools.run([path, "--help"])[1].split()):
        return Finding("unfit", f"{path}; it cannot write a full ELF", tools.SOURCES["aiebu-asm"])
    return Finding("ok", str(path))


def _pyxrt() -> Finding:
    from iron.runtime import xrt

    module = xrt.import_pyxrt()
    advice = "it has no scratchpad call, so update XRT or compile with flow='xclbin'"
    return Finding("ok", module.__file__, None if xrt.has_full_elf(module) else advice)


def _npu() -> Finding:
    from iron.runtime.xrt import Npu

    npu = Npu()
    return Finding("ok", f"{npu.name}: " + (f"device={npu.generation!r}" if npu.generation else "generation unknown"))
