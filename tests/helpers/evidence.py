"""Outside evidence for instruction encodings: the cores of real binaries, and the bytes that Peano publishes.

`IRON_PEANO_BYTES` names a folder with aie2-bytes.txt and aie2p-bytes.txt. Each line of those is bytes and assembly from
llvm-aie's BinaryOutput tests. The folder also has Peano's generated AIE2 tables, as xdna-emu keeps them, and
aie2p-formats.txt, each line of which is one concatenation of slots and bits from AIE2PCompositeFormats.td.
"""

import os
import re
from functools import cache
from pathlib import Path

import pytest
from containers import BINARIES, real

from iron.device.isa import Instruction
from iron.formats import elf_file, image

PEANO = Path(os.environ.get("IRON_PEANO_BYTES", "absent"))
needs_peano = pytest.mark.skipif(not PEANO.is_dir(), reason="IRON_PEANO_BYTES names no folder of Peano's bytes")
ARCHITECTURES = ["aie2", "aie2p"]
_FOR_NPU1 = {"tibrezus", "AMDResearch"}
"""The owners whose binaries are for npu1. A container does not always say."""
_BY_CHESS = "AMDResearch"


@cache
def real_programs(architecture, chess=True):
    """The distinct core programs in other people's xclbins, PDIs, full ELFs and object files."""
    programs = set()
    for path in (*real("*.xclbin"), *real("*.pdi"), *real("aie.elf")):
        owner = path.relative_to(BINARIES).parts[0]
        if (owner in _FOR_NPU1) == (architecture == "aie2") and (chess or owner != _BY_CHESS):
            for commands in image.read(path.read_bytes()).configurations.values():
                programs.update(image.core_programs(commands.ops).values())
    if architecture == "aie2p":
        for path in real("*.o"):
            sections = elf_file.read(path.read_bytes()).sections
            programs.update(section.data for section in sections if section.name.startswith(".text") and section.data)
    return sorted(programs)


def published_lines(name):
    if not (PEANO / name).is_file():
        pytest.skip(f"IRON_PEANO_BYTES names no folder with {name}")
    return (PEANO / name).read_text().splitlines()


def published(architecture):
    """Pairs of a bundle's bytes and its text."""
    lines = published_lines(f"{architecture}-bytes.txt")
    pairs = (re.fullmatch(r"((?:[0-9a-f]{2} )+)(.*)", line).groups() for line in lines)
    return [(bytes.fromhex(code), text) for code, text in pairs]


def some_instruction(opcode, rng):
    """With random operands."""
    operands = []
    for field in opcode.fields:
        values = list(field.kind.codes) if hasattr(field.kind, "codes") else field.kind.values(field.width)
        operands.append(rng.choice(values))
    return Instruction(opcode, tuple(operands))
