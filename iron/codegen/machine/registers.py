"""The registers of the AIE2 core, the parts they are made of, and how operands name them in bits."""

from collections.abc import Callable, Iterable
from functools import cached_property

from msgspec import Struct

PART = 32
"""Bytes in the smallest addressable piece of a vector or an accumulator."""

_W = [f"w{half}{n}" for n in range(12) for half in "lh"]
_AM = [f"am{half}{quarter}{n}" for n in range(9) for half in "lh" for quarter in "lh"]
_BM = [f"bm{half}{n}" for n in range(9) for half in "lh"]


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{n}" for n in range(count)]


FILES: dict[str, dict[int, list[str]]] = {
    "r": {1: _numbered("r", 32), 2: [f"r{n + 1}:r{n}" for n in range(0, 32, 2)]},
    "p": {1: _numbered("p", 8)},
    "m": {1: _numbered("m", 8)},
    "s": {1: _numbered("s", 4)},
    "vector": {1: _W, 2: _numbered("x", 12)},
    "accumulator": {1: _AM, 2: _BM, 4: _numbered("cm", 9)},
}
"""For each file, and each size in parts, its registers in order."""
SPECIAL = {"ls": 7, "lr": 39, "crrnd": 49, "le": 71, "crsat": 73, "lc": 87, "sp": 103}
"""With their codes in a move."""

PARTS = {name: (name,) for name in SPECIAL} | {
    name: tuple(sizes[1][n * size : (n + 1) * size])
    for sizes in FILES.values()
    for size, names in sizes.items()
    for n, name in enumerate(names)
}
FILE_OF = {name: file for file, sizes in FILES.items() for names in sizes.values() for name in names}

POINTER_ARGUMENTS = 6
SCALAR_ARGUMENTS = 8
PRESERVED = (*(f"r{n}" for n in range(16, 24)), "p6", "p7")
"""What a function must leave as it found it, besides lr and sp."""


class Registers(Struct, frozen=True, eq=False, dict=True):
    """An operand that names a register."""

    codes: dict[str, int]

    @cached_property
    def _names(self) -> dict[int, str]:
        return {code: name for name, code in self.codes.items()}

    def encode(self, value: str | int, bits: int) -> int | None:
        return self.codes.get(value) if isinstance(value, str) else None

    def decode(self, code: int, bits: int) -> str | None:
        return self._names.get(code)


class Immediate(Struct, frozen=True):
    """A multiple of `scale`. Of a field's values, `negatives` is the fraction that stand for negative numbers."""

    scale: int = 1
    negatives: float = 0.5

    def encode(self, value: str | int, bits: int) -> int | None:
        if isinstance(value, str) or value % self.scale:
            return None
        fits = 0 <= value // self.scale + int(self.negatives * (1 << bits)) < 1 << bits
        return value // self.scale % (1 << bits) if fits else None

    def decode(self, code: int, bits: int) -> int:
        lowest = -int(self.negatives * (1 << bits))
        return ((code - lowest) % (1 << bits) + lowest) * self.scale


def _coded(names: Iterable[str], code: Callable[[int], int] = int) -> dict[str, int]:
    return {name: code(n) for n, name in enumerate(names)}


def _by_bank(n: int) -> int:
    """The mv slot numbers vector halves as (half, odd or even register, register / 2)."""
    return n % 2 << 4 | n // 2 % 2 << 3 | n // 4


_R, _P, _M, _S = (FILES[file][1] for file in "rpms")
_X = FILES["vector"][2]
_R_AND_M = _coded(_R, lambda n: 4 * n) | _coded(_M, lambda n: 4 * n + 2)
_MOVABLE = _R_AND_M | _coded(_P, lambda n: 16 * n + 3) | _coded(_S, lambda n: 32 * n + 11) | SPECIAL

FIELDS: dict[str, Registers | Immediate] = {
    "r": Registers(_coded(_R)),
    "index": Registers(_coded(_R[16:20])),
    "mask": Registers(_coded(_R[16:24])),
    "mask64": Registers(_coded(FILES["r"][2][8:])),
    "p": Registers(_coded(_P)),
    "m": Registers(_coded(_M)),
    "s": Registers(_coded(_S)),
    "sp": Registers({"sp": 0}),
    "lr": Registers({"lr": 0}),
    "movable": Registers(_MOVABLE),
    "loadable": Registers(_R_AND_M | _coded(_P, lambda n: 16 * n + 13)),
    "w": Registers(_coded(_W)),
    "w.mv": Registers(_coded(_W, _by_bank)),
    "w.to": Registers(_coded(_W, lambda n: _by_bank(n) << 2)),
    "w.from": Registers(_coded(_W, lambda n: 0b110 << 6 | _by_bank(n))),
    "x": Registers(_coded(_X)),
    "x.to": Registers(_coded(_X, lambda n: n << 2)),
    "x.from": Registers(_coded(_X, lambda n: 0b11 << 7 | n)),
    "am": Registers(_coded(_AM)),
    "am.to": Registers(_coded(_AM, lambda n: n << 1 | 1)),
    "am.from": Registers(_coded(_AM, lambda n: n << 3 | 1)),
    "bm": Registers(_coded(_BM)),
    "bm.to": Registers(_coded(_BM, lambda n: n << 1 | 1)),
    "bm.from": Registers(_coded(_BM, lambda n: n << 4)),
    "cm": Registers(_coded(FILES["accumulator"][4])),
    "#": Immediate(),
    "#4": Immediate(4),
    "#32": Immediate(32),
    "#-4": Immediate(4, negatives=1),
    "#-32": Immediate(32, negatives=1),
    "#address": Immediate(negatives=0),
}
