"""Print a TXN stream, a CDO or an instruction ELF, from any compiler, with the names of registers and fields.

example:
  iron disasm build/insts.bin
"""

import argparse
from pathlib import Path

from iron.formats.txn import FormatError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", type=Path, help="control code or a configuration, in any of the three formats"
    )


def execute(arguments: argparse.Namespace) -> None:
    from iron.emit.disassembly import disassemble

    try:
        print(disassemble(arguments.file.read_bytes()), end="")
    except FormatError as error:
        raise FormatError(f"{arguments.file}: {error}") from None
