"""Bundles from Peano's syntax, for tests of the instruction simulator."""

import re
from functools import cache

from iron.device.isa import Instruction, instruction_set
from iron.sim.vliw.core import call

RETURN = ["ret lr", *[""] * 5]


@cache
def instruction(architecture, text):
    mnemonic, *words = re.findall(r"#?-?[\w:.]+", re.sub(r"\.(flt2fx|fx2flt)", r" .\1", text))
    for opcode in instruction_set(architecture).opcodes:
        if opcode.mnemonic == mnemonic:
            names = re.findall(r"{\w:[^}]*}|{\w}|[\w.]+", opcode.syntax)[1:]
            given = [word for word, name in zip(words, names, strict=False) if ":" in name]
            given = [f"{word}_3d" if ".3d" in mnemonic and re.fullmatch(r"d\d", word) else word for word in given]
            candidate = Instruction(opcode, tuple(int(word[1:], 0) if word[0] == "#" else word for word in given))
            fits = len(words) == len(names) and candidate.word() is not None
            if fits and re.sub(r"#-?\w+", "#", candidate.text()) == re.sub(r"#-?\w+", "#", text):
                return candidate
    raise AssertionError(f"{architecture} has no {text}")


def assemble(lines, architecture="aie2", widest=True):
    """Each line is a bundle. With `widest`, line n is at address 16 n."""
    isa = instruction_set(architecture)
    bundles = ([instruction(architecture, text) for text in line.split("; ") if text] for line in lines)
    return b"".join(isa.encode(isa.filled(bundle, isa.sizes(bundle)[-widest])) for bundle in bundles)


def gap(distance):
    """The empty bundles between two that issue so many cycles apart."""
    return [""] * (distance - 1)


def run(lines, *memories, scalars=(), architecture="aie2", widest=True, most_cycles=1000, **registers):
    """The core after it has run the lines as a function."""
    code = assemble([*lines, *RETURN], architecture, widest)
    return call(instruction_set(architecture), code, memories, scalars, registers=registers, most_cycles=most_cycles)
