"""Run examples on this machine's NPU, and compare their outputs with the simulator's.

examples:
  iron compare
  iron compare scale softmax
  iron compare my_examples --backend xrt

With no argument it runs the whole gallery, which is installed with iron. A script of your own must define `example`,
an iron.library.Example. Each is launched twice, in each flow that the back end has.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

import iron
from iron.device.tiles import DEVICES
from iron.ir.control import Flow
from iron.ir.diagnostics import IronError, plural

_LAUNCHES = 2
"""The second shows whether the cores and FIFOs carry on from the first."""
_PACKAGE = Path(__file__).parents[1]
_GALLERIES = (_PACKAGE / "programming_examples", _PACKAGE.parent / "programming_examples")
"""Inside the package when installed from a wheel, and beside it in a checkout."""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options of `iron compare`."""
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        type=Path,
        help="a script, a directory of them, or an example of the gallery",
    )
    parser.add_argument("--backend", choices=("npu", "xrt"), help="how to reach the NPU (default: npu on Linux)")
    parser.add_argument("--device", choices=DEVICES, metavar="DEVICE", help="what to compile for (default: the NPU's)")
    parser.add_argument("--flow", choices=("xclbin", "elf"), help="only this flow (default: both, where there are two)")


def execute(arguments: argparse.Namespace) -> None:
    """Compare each example on the NPU with the simulator."""
    # The language takes a file inside the package for its own code, so the gallery runs from a copy.
    with tempfile.TemporaryDirectory(prefix="iron-") as scratch:
        gallery = shutil.copytree(next(filter(Path.is_dir, _GALLERIES)), Path(scratch, "programming_examples"))
        _compare_all(_scripts(arguments.paths or [gallery], gallery), arguments)


def _scripts(paths: Sequence[Path], gallery: Path) -> list[Path]:
    scripts = []
    for path in paths:
        if path.is_dir():
            found = sorted(path.glob("*.py"))
        else:
            found = [script for script in (path, gallery / f"{path}.py") if script.is_file()][:1]
        if not found:
            fault = f"no Python script in {path}" if path.is_dir() else f"no script or example named {path}"
            names = ", ".join(script.stem for script in sorted(gallery.glob("*.py")))
            raise IronError(f"there is {fault}", hint=f"the gallery has {names}")
        scripts += found
    return scripts


def _compare_all(scripts: Sequence[Path], arguments: argparse.Namespace) -> None:
    from iron.runtime.hardware import open_npu
    from iron.runtime.hardware.interface import generation_of

    backend = arguments.backend or ("npu" if sys.platform == "linux" and arguments.flow != "elf" else "xrt")
    with closing(open_npu(backend)) as npu:
        name, generation = npu.name, generation_of(npu.name)
    if not (device := arguments.device or (generation and generation.name)):
        raise IronError(f"the generation of {name} is unknown", hint="add --device npu1 or --device npu2")
    has_elf = backend == "xrt" and DEVICES[device].generation.has_scratchpad
    flows: list[Flow] = ["xclbin", "elf"] if has_elf else ["xclbin"]
    if arguments.flow not in (None, *flows):
        raise IronError(f"back end {backend!r} has no ELF flow on {device}", hint="leave --flow out")
    print(f"{name}, as {device}, by back end {backend!r}")
    failures = 0
    for script in scripts:
        for flow in [arguments.flow] if arguments.flow else flows:
            try:
                verdict = _compare(script, backend, device, flow)
            except (IronError, AssertionError) as error:
                failures += 1
                verdict = "FAILED\n    " + str(error).strip().replace("\n", "\n    ")
            print(f"{script.stem:<28} {flow:<7} {verdict}", flush=True)
    if failures:
        raise IronError(f"{plural(failures, 'comparison')} failed")


def _compare(script: Path, backend: str, device: str, flow: Flow) -> str:
    from iron.runtime.hardware.xrt import StateError
    from iron.toolchain.tools import MissingTool

    try:
        example = iron.library.Example.load(script)
    except KeyError:
        raise IronError(f"{script} does not define `example`") from None
    design = example.design(device=device)
    program = iron.compile(design, flow=flow)
    try:
        npu = program.load(backend)
    except StateError:
        return "skipped: its state needs the xclbin flow"
    except MissingTool as error:
        return "; ".join([f"skipped: {error.message}", *(reason for _, reason in error.notes)])
    exact = True
    with npu, program.load("sim") as simulator:
        for seed in range(_LAUNCHES if all(core.loops for core in program.design.cores.values()) else 1):
            arguments = example.arguments(design, seed)
            expected, outputs = simulator.run(**arguments), npu.run(**arguments)
            replace(example, reference=lambda **_: expected).compare(outputs, arguments)
            exact &= all(outputs[name].tobytes() == array.tobytes() for name, array in expected.items())
    return "same bits" if exact else f"within {example.tolerance:g}"
