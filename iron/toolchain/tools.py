"""Finding and running AMD's tools."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from iron.ir.diagnostics import IronError

AIECC_COMMIT = "3ca0193ce"
PEANO_VERSION, PEANO_COMMIT = "21.0.0.2026080301", "c9c5ecb7"
"""The mlir-aie whose dialect we write, and the Peano that it pins."""

_XRT = "install XRT with its NPU plug-in (github.com/amd/xdna-driver), and source its setup.sh"
SOURCES = {
    "aiecc": f"install mlir-aie {AIECC_COMMIT} (github.com/Xilinx/mlir-aie), and source its utils/env_setup.sh",
    "Peano": f"install the llvm-aie {PEANO_VERSION} wheel (github.com/Xilinx/llvm-aie), or set PEANO_INSTALL_DIR",
    "bootgen": "put the bin directory of mlir-aie on PATH",
    "xclbinutil": _XRT,
    "pyxrt": f"{_XRT}, which puts pyxrt on PYTHONPATH; it must be built for this version of Python",
}
"""How to get each tool."""


class ToolError(IronError):
    """One of AMD's tools is missing, or has failed."""


class MissingTool(ToolError):
    """One of AMD's tools is not installed."""


def missing(name: str) -> MissingTool:
    """The error for a tool that is not installed, which says where to get it."""
    return MissingTool(f"{name} was not found", hint=f"{SOURCES.get(name, SOURCES['Peano'])}; `iron doctor` checks it")


def find(name: str) -> Path:
    """The path of a tool on `PATH`. Raises `MissingTool`."""
    if not (path := shutil.which(name)):
        raise missing(name)
    return Path(path).absolute()


def xclbinutil() -> str:
    """The one that aiecc will run."""
    return os.environ.get("AIE_XCLBINUTIL") or "xclbinutil"


def _installed(variable: str, wheel: str) -> Path | None:
    """The directory that mlir-aie's env_setup.sh would put in a variable."""
    if directory := os.environ.get(variable):
        return Path(directory).absolute()
    return next((Path(str(found.locate_file(wheel))) for found in metadata.distributions(name=wheel)), None)


def peano() -> Path:
    """Its C++ compiler. Peano is never taken from PATH, where the host's LLVM has the same names."""
    root = _installed("PEANO_INSTALL_DIR", "llvm-aie")
    if not (path := root and shutil.which("clang++", path=root / "bin")):
        raise missing("Peano")
    return Path(path)


def aie_headers() -> Path | None:
    """Where aie_api/ and aie_kernels/ are, if mlir-aie is installed."""
    if root := _installed("MLIR_AIE_INSTALL_DIR", "mlir_aie"):
        return root / "include"
    return Path(aiecc).resolve().parents[1] / "include" if (aiecc := shutil.which("aiecc")) else None


def run(command: Sequence[str | Path], directory: Path | None = None, text: str = "") -> tuple[bool, str]:
    """Whether a tool succeeded, and all that it printed. `text` is its standard input."""
    try:
        result = subprocess.run(
            command, cwd=directory, input=text.encode(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError as error:
        raise ToolError(
            f"{command[0]} cannot be run: {error.strerror}", hint="`iron doctor` checks the tools"
        ) from None
    killed = f"killed by signal {-result.returncode}\n" if result.returncode < 0 else ""
    return not result.returncode, result.stdout.decode(errors="backslashreplace") + killed


def version(tool: Path) -> str:
    """What a tool prints for `--version`."""
    return run([tool, "--version"])[1].strip()


def stamp(tool: str | Path) -> tuple[int, int] | None:
    """Tells builds of a tool apart where their version does not."""
    status = (path := shutil.which(tool)) and os.stat(path)
    return (status.st_size, status.st_mtime_ns) if status else None
