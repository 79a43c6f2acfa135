"""The ways in which loads and stores address memory. Each way makes one row of an access."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from iron.device.isa.opcodes import Row

Modes = Mapping[str, str]
"""For each way of addressing that an access has, the bits that go before its own."""

_SYNTAX = {
    "offset": "[{p:p}, {i:#SCALE}]",
    "step": "[{p:p}], {i:#SCALE}",
    "modifier": "[{p:p}], {i:m}",
    "index": "[{p:p}, {i:dj}]",
    "2d": "[{p:p}], {i:2d}",
    "3d": "[{p:p}], {i:3d}",
    "stack": "[{p:sp}, {i:#-SCALE}]",
}


def addressed(access: Row, modes: Modes, scale: int | None = None) -> Iterator[Row]:
    """A row for each mode, from one that lacks its address. Immediates count in `scale`, or else in the size."""
    mnemonic, _, operands = access.syntax.partition(" ")
    unit = scale or access.size
    for mode, bits in modes.items():
        name, *suffixes = mnemonic.split(".")
        walk = [mode] if mode in ("2d", "3d") else []
        address = _SYNTAX[mode].replace("SCALE", str(unit) if unit > 1 else "")
        syntax = ".".join([name, *walk, *suffixes]) + (f" {operands}, {address}" if operands else f" {address}")
        yield replace(access, syntax=syntax, bits=f"{bits} {access.bits}")
