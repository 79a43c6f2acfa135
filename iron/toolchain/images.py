"""Building what XRT loads: an xclbin, or a full ELF."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from iron.formats.txn import FormatError
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.toolchain import tools
from iron.toolchain.cache import cached
from iron.toolchain.failures import aiecc_failure, excerpt
from iron.toolchain.kernels import declarations, kernel_objects
from iron.toolchain.linked_cores import check_linked_core

XCLBIN, FULL_ELF, PDI = "aie.xclbin", "aie.elf", "aie.pdi"
XCLBIN_KERNEL, ELF_KERNEL = "MLIR_AIE", "main"
_PDI_ID = 1
_LEAST_ARGUMENTS = 3


def build_xclbin(design: PhysicalDesign, files: Mapping[str, bytes]) -> Path:
    """`files` are the MLIR and whatever it links with, other than external kernels."""
    flags = ["--get-xclbin", f"--xclbin-name={XCLBIN}", f"--xclbin-kernel-name={XCLBIN_KERNEL}"]
    return _aiecc(design, files, flags, [XCLBIN], tools.xclbinutil())[XCLBIN]


def build_full_elf(design: PhysicalDesign, files: Mapping[str, bytes]) -> tuple[Path, Path]:
    """The ELF, which holds every runtime sequence, and the device image (PDI) in it."""
    flags = ["--get-full-elf", f"--full-elf-name={FULL_ELF}", "--get-pdi", f"--pdi-name={PDI}"]
    built = _aiecc(design, files, flags, [FULL_ELF, PDI], "aiebu-asm")
    return built[FULL_ELF], built[PDI]


def _aiecc(
    design: PhysicalDesign, files: Mapping[str, bytes], flags: list[str], outputs: list[str], packer: str
) -> dict[str, Path]:
    aiecc, compilers = tools.find("aiecc"), [tools.peano()] if design.cores else []
    settings = flags, [(tools.version(tool), tools.stamp(tool)) for tool in (aiecc, *compilers)], tools.stamp(packer)
    options = ["--no-progress", f"-j{os.cpu_count() or 1}", *(f"--peano={tool.parents[1]}" for tool in compilers)]

    def make(directory: Path) -> None:
        succeeded, output = tools.run([aiecc, *options, *flags, "aie.mlir"], directory)
        # Also after a failure: aiecc stops at a program that is too long, without saying whose it is.
        for core in design.cores.values():
            for linked in directory.glob(f"*.prj/elfs_*/*_core_{core.tile.col}_{core.tile.row}.elf"):
                _check(core, linked.read_bytes(), must_be_whole=succeeded)
        if not succeeded:
            raise aiecc_failure(design, declarations(design), files["aie.mlir"].decode(), output)

    return cached({**files, **kernel_objects(design)}, settings, outputs, make)


def _check(core: CoreImage, linked: bytes, must_be_whole: bool) -> None:
    try:
        check_linked_core(core, linked)
    except FormatError as error:
        if must_be_whole:
            raise tools.ToolError(f"Peano's program for core {core.name!r} cannot be read: {error}", core.loc) from None


def assemble_full_elf(pdi: Path, kernel: str, arguments: int, codes: Mapping[str, bytes]) -> Path:
    """Put other control code beside a device image, which takes only aiecc's last step.

    XRT finds each code as `kernel:name`.
    """
    description = {
        "name": kernel,
        "arguments": [
            {"name": f"arg_{i}", "type": "char *", "offset": f"0x{8 * i:X}"}
            for i in range(max(arguments, _LEAST_ARGUMENTS))
        ],
        "PDIs": [{"id": _PDI_ID, "PDI_file": PDI}],
        "instance": [{"id": name, "TXN_ctrl_code_file": f"insts_{name}.bin"} for name in codes],
    }
    inputs = {PDI: pdi.read_bytes(), "config.json": json.dumps({"xrt-kernels": [description]}).encode()}
    assembler = tools.find("aiebu-asm")

    def make(directory: Path) -> None:
        command: list[str | Path] = [assembler, "-t", "aie2_config", "-j", directory / "config.json", "-o", FULL_ELF]
        succeeded, output = tools.run(command, directory)
        if not succeeded:
            raise tools.ToolError("aiebu-asm cannot assemble the control code", notes=excerpt(output))

    inputs |= {f"insts_{name}.bin": code for name, code in codes.items()}
    return cached(inputs, tools.stamp(assembler), [FULL_ELF], make)[FULL_ELF]
