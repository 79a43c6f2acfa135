"""What a tool printed, as an error about the user's design."""

import re
from collections.abc import Mapping

from iron.device.tiles import PROGRAM_BYTES
from iron.ir.diagnostics import Note
from iron.ir.kernel import External
from iron.ir.physical import PhysicalDesign
from iron.toolchain.tools import AIECC_COMMIT, ToolError, missing

_LINES, _COLUMNS = 12, 240


def excerpt(output: str) -> list[Note]:
    """The lines from the first error on. MLIR follows one with the whole operation, which is left out."""
    lines = [line.rstrip() for line in output.partition("note: see current operation")[0].splitlines() if line.strip()]
    first = next((at for at, line in enumerate(lines) if "error" in line.lower()), max(0, len(lines) - _LINES))
    return [(None, f"| {line[:_COLUMNS]}") for line in lines[first : first + _LINES]]


def aiecc_failure(design: PhysicalDesign, kernels: Mapping[str, External], mlir: str, output: str) -> ToolError:
    """The error for what aiecc printed, in the user's names wherever the cause is known."""
    if absent := re.search(r"tool '([^']+)' not found", output):
        return missing(absent[1])
    notes = excerpt(output)
    if (undefined := re.search(r"undefined symbol: (\w+)", output)) and (kernel := kernels.get(undefined[1])):
        message = f"{kernel.source} does not define kernel {kernel.name!r}"
        return ToolError(message, kernel.loc, notes, 'check its name, and declare it extern "C"')
    tile = _tile_at_fault(mlir, output)
    hint = f"iron writes for mlir-aie {AIECC_COMMIT}; `iron doctor` checks that this one fits"
    if "region 'program'" in output:  # Only past 128 KiB. Below that it links, and its ELF file is checked.
        hint = f"a core has {PROGRAM_BYTES} bytes for its program; use iron.range() for loops, or more cores"
    for core in design.cores.values():
        if core.tile == tile:
            return ToolError(f"aiecc cannot build core {core.name!r}", core.loc, notes, hint)
    for name, place in design.links.items():
        if place == tile:
            return ToolError(f"aiecc cannot build the {name}", design.graph.links[name].loc, notes, hint)
    return ToolError(f"aiecc cannot build design {design.graph.name!r}", design.graph.loc, notes, hint)


def _tile_at_fault(mlir: str, output: str) -> tuple[int, int] | None:
    """Tools name a core's files after its tile. An error in the MLIR belongs to the last tile named before it."""
    if place := re.search(r"aie\.mlir:(\d+):\d+: error", output):
        before = "\n".join(mlir.splitlines()[: int(place[1])])
        tiles = [] if "aie.runtime_sequence" in before else re.findall(r"\(%tile_(\d+)_(\d+)", before)[-1:]
    else:
        tiles = re.findall(r"core_(\d+)_(\d+)", output)[-1:]
    return next(((int(col), int(row)) for col, row in tiles), None)
