"""Print control code, an image or a core's program, from any compiler.

It reads TXN streams, CDOs, PDIs, xclbins, instruction ELFs, full ELFs, and Peano's object files and linked ELFs.
Register writes are shown with the names of registers and fields, and the cores' programs as assembly.

examples:
  iron disasm build/insts.bin
  iron disasm build/aie.xclbin
"""

import argparse
from pathlib import Path

from iron.formats.txn import FormatError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options of `iron disasm`."""
    parser.add_argument("file", metavar="FILE", type=Path, help="a file in any of these formats")


def execute(arguments: argparse.Namespace) -> None:
    """Print the file."""
    from iron.emit.disassembly import disassemble

    try:
        print(disassemble(arguments.file.read_bytes()), end="")
    except FormatError as error:
        raise FormatError(f"{arguments.file}: {error}") from None
