"""Machine code from any compiler as assembly text, in Peano's syntax."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple, get_args

from iron.device.isa import InstructionSet, instruction_set
from iron.device.isa.bundles import DecodeError
from iron.device.tiles import Architecture
from iron.emit.text import render
from iron.formats.elf_file import Symbol

_SHORTEST_BUNDLE = 2
_MANY_ZEROS = re.compile(rb"\0{64,}")
"""Memory that nothing wrote. In both instruction sets it reads as bundles that do nothing."""
_TELLING_BUNDLES = 16


class BundleLine(NamedTuple):
    """One line of a listing: a bundle, or bytes that are none."""

    address: int
    text: str
    known: bool = True


def likely_architecture(code: bytes, expected: Architecture | None = None) -> Architecture:
    """The instruction set in which more of a program's first bundles make sense, for an image that does not say.

    Start-up code begins with a call, whose bundle in either set is none in the other. So if the first bundle is one of
    the `expected` set, that settles it.
    """

    def sense(architecture: Architecture) -> int:
        first = islice(_lines(instruction_set(architecture), code), _TELLING_BUNDLES)
        return len(list(takewhile(lambda line: line.known, first)))

    if expected and next(_lines(instruction_set(expected), code), BundleLine(0, "")).known:
        return expected
    architectures: tuple[Architecture, ...] = get_args(Architecture)
    return max(architectures, key=lambda architecture: (sense(architecture), architecture == expected))


def core_listing(
    title: str, architecture: Architecture, code: bytes, address: int = 0, functions: Sequence[Symbol] = ()
) -> str:
    """One line for each bundle of some code that starts at `address`."""
    labels = defaultdict(list)
    for function in functions:
        labels[function.value].append(function.name)
    lines = [(address + offset, text) for offset, text, _ in _lines(instruction_set(architecture), code)]
    heading = f"{title}: {architecture.upper()}, {len(code)} bytes"
    return render("core_listing.txt.j2", title=heading, lines=lines, labels=dict(labels))


def _lines(isa: InstructionSet, code: bytes) -> Iterator[BundleLine]:
    """Bytes that are no known bundle are shown as they are, and the listing goes on after them."""
    at = 0
    while at < len(code):
        if zeros := _MANY_ZEROS.match(code, at):
            empty = isa.bundle_at(code, at)
            times = len(zeros[0]) // empty.size
            yield BundleLine(at, f"{empty.text()} ({times} times)")
            at += times * empty.size
            continue
        size = _SHORTEST_BUNDLE
        try:
            size = isa.format_at(code, at).size
            yield BundleLine(at, isa.bundle_at(code, at).text())
        except DecodeError:
            yield BundleLine(at, f"unknown {code[at : at + size].hex(' ')}", known=False)
        at += size
