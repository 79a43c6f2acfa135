"""Having aiecc and Peano build an image from our MLIR: an xclbin, or the PDI alone."""

import os
from collections.abc import Mapping
from pathlib import Path

from iron.formats import xclbin
from iron.formats.txn import FormatError
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.toolchain import tools
from iron.toolchain.cache import cached
from iron.toolchain.failures import aiecc_failure
from iron.toolchain.kernels import declarations, kernel_objects
from iron.toolchain.linked_cores import check_linked_core

_XCLBIN, _PDI = "aie.xclbin", "aie.pdi"


def build_xclbin(design: PhysicalDesign, files: Mapping[str, bytes]) -> Path:
    """`files` are the MLIR and whatever it links with, other than external kernels."""
    flags = ["--get-xclbin", f"--xclbin-name={_XCLBIN}", f"--xclbin-kernel-name={xclbin.KERNEL}"]
    return _aiecc(design, files, flags, _XCLBIN, tools.stamp(tools.xclbinutil()))


def build_pdi(design: PhysicalDesign, files: Mapping[str, bytes]) -> Path:
    """Likewise. It needs nothing of XRT's."""
    return _aiecc(design, files, ["--get-pdi", f"--pdi-name={_PDI}"], _PDI)


def _aiecc(
    design: PhysicalDesign, files: Mapping[str, bytes], flags: list[str], output: str, packer: object = None
) -> Path:
    """`packer` identifies any other tool that aiecc will run."""
    aiecc, compilers = _find_aiecc(design), [tools.peano()] if design.cores else []
    settings = flags, [(tools.version(tool), tools.stamp(tool)) for tool in (aiecc, *compilers)], packer
    options = ["--no-progress", f"-j{os.cpu_count() or 1}", *(f"--peano={tool.parents[1]}" for tool in compilers)]

    def make(directory: Path) -> None:
        succeeded, printed = tools.run([aiecc, *options, *flags, "aie.mlir"], directory)
        # Also after a failure: aiecc stops at a program that is too long, without saying whose it is.
        for core in design.cores.values():
            for linked in directory.glob(f"*.prj/elfs_*/*_core_{core.tile.col}_{core.tile.row}.elf"):
                _check(core, linked.read_bytes(), must_be_whole=succeeded)
        if not succeeded:
            raise aiecc_failure(design, declarations(design), files["aie.mlir"].decode(), printed)

    return cached({**files, **kernel_objects(design)}, settings, [output], make)[output]


def _find_aiecc(design: PhysicalDesign) -> Path:
    """If it is missing, say also why a design with C++ kernels needs it."""
    try:
        return tools.find("aiecc")
    except tools.MissingTool as error:
        notes = [(function.loc, function.obstacle) for function in declarations(design).values() if function.obstacle]
        raise tools.MissingTool(error.message, notes=notes[:1], hint=error.hint) from None


def _check(core: CoreImage, linked: bytes, must_be_whole: bool) -> None:
    try:
        check_linked_core(core, linked)
    except FormatError as error:
        if must_be_whole:
            raise tools.ToolError(f"Peano's program for core {core.name!r} cannot be read: {error}", core.loc) from None
