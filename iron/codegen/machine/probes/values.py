"""What a probe gives an instruction: only values for which the back end relies on the result.

Floats are chosen so that every sum is exact, since a real multiplier may add in another order than the simulator.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from iron.codegen.vector.controls import FLIPS, ROUNDING_CODES, TRANSPOSES, multiply_control, shuffle_mode
from iron.device.isa import Opcode
from iron.device.isa.configuration import FLOAT_SUM, NEGATED, WIDE_FLOAT_SUM
from iron.device.tiles import Generation
from iron.ir.block_floats import BLOCK, BLOCK_FLOAT
from iron.ir.dtypes import BF16, DType
from iron.ir.program import REGISTER, Multiply, Value

MODES = {
    "crsat": (0, 1),
    "crrnd": tuple(ROUNDING_CODES.values()),
    "crupsmode": (0, 1),
    "crsrsmode": (0, 1),
    "crunpacksize": (0, 1),
}
"""The control registers that the back end changes as it goes, with the values that it gives them."""
_LARGE, _NEGATIVE = 0x1234_5679, -0x0765_4321
_SHUFFLE_COUNTS = {"aie2": 48, "aie2p": 64}
_FLOAT_SUMS = {"aie2": FLOAT_SUM, "aie2p": WIDE_FLOAT_SUM}
_NEGATED_BY_THEIR_WORD = {"aie2": ("vmul", "vmul.f"), "aie2p": ()}
_LANE_BY_LANE = 1 << 5
"""In a configuration word of the multiplier."""
_UNIT_EXPONENT = 133
"""That of a block float whose mantissas stand for themselves."""


def has_floats(opcode: Opcode) -> bool:
    """Whether an instruction takes float32 operands or accumulators."""
    return bool({"f", "fp32"} & set(opcode.mnemonic.split(".")))


def _has_blocks(opcode: Opcode) -> bool:
    return ":ex}" in opcode.syntax


def mode_choices(opcode: Opcode) -> dict[str, Sequence[int]]:
    """For each control register that it reads. Only rounding down is documented for block floats."""
    choices: dict[str, Sequence[int]] = {name: MODES[name] for name in opcode.timing.reads if name in MODES}
    if _has_blocks(opcode) and "crrnd" in choices:
        choices["crrnd"] = (ROUNDING_CODES["floor"],)
    return choices


def scalar_choices(opcode: Opcode, letter: str, register: str, generation: Generation) -> Sequence[int] | None:
    """The values to try in a scalar operand, or None if noise will do."""
    file, operation = opcode.registers.file_of[register], opcode.operation.split(".")[0]
    if file == "m":
        return (-3 * REGISTER,)
    if file == "s":
        return (13,) if "srs" in opcode.mnemonic else (3,)
    if file != "r" or opcode.mnemonic == "movs":
        return (_LARGE % (1 << 19),)
    match operation, letter:
        case "vextract" | "vextbcst", _:
            return (3,)
        case "vshift", _:
            return (4, 37)
        case "vshuffle", _:
            return _shuffle_modes(generation)
        case _, "k":
            return _configurations(opcode, generation)
        case "lshl" | "ashl", "b":
            return (7, -9)
        case "sel", "c":
            return (0, 4)
        case "movx", _:
            return (ROUNDING_CODES["half_even"],)
        case "sel", _:
            return None
    if opcode.slot == "alu":
        return (_NEGATIVE, 0, _LARGE, 3 * _LARGE) if letter == "a" else (_LARGE,)
    return None


def _shuffle_modes(generation: Generation) -> list[int]:
    modes = [shuffle_mode(name, size, half) for name, size, half in product(("zip", "unzip"), (1, 2, 4), (0, 1))]
    for (itemsize, rows, columns), first in TRANSPOSES.items():
        modes += range(first, first + max(1, itemsize * rows * columns // REGISTER))
    modes += FLIPS.values()
    return [mode for mode in modes if mode < _SHUFFLE_COUNTS[generation.architecture]]


def _configurations(opcode: Opcode, generation: Generation) -> list[int]:
    if opcode.mnemonic in ("vadd.f", "vsub.f"):
        return [_FLOAT_SUMS[generation.architecture]]
    if _has_blocks(opcode):
        return [multiply_control(_multiply(BLOCK_FLOAT, BLOCK_FLOAT, None))]
    steps = [step for step in _multiplies(generation) if (step.a.dtype == BF16) == has_floats(opcode)]
    words = [multiply_control(step) for step in steps]
    if opcode.mnemonic in _NEGATED_BY_THEIR_WORD[generation.architecture]:
        words.append(words[-1] | NEGATED)
    return words


def _multiplies(generation: Generation) -> Iterator[Multiply]:
    """Each kind of product, with every mix of signs."""
    for name, shape in (*generation.multiply_shapes, ("int16", None), ("bfloat16", None)):
        dtypes = [BF16] if name == "bfloat16" else [np.dtype(name), np.dtype(f"u{name}")]
        yield from (_multiply(a, b, shape) for a, b in product(dtypes, repeat=2))


def _multiply(a: DType, b: DType, shape: tuple[int, int, int] | None) -> Multiply:
    return Multiply(Value("c", a, 1), Value("a", a, 1), Value("b", b, 1), None, shape)


def defined_bytes(opcode: Opcode, configuration: int | None) -> int | None:
    """Of a product that is made lane by lane from single registers. Any lanes after those are undefined."""
    if configuration and configuration & _LANE_BY_LANE and "{a:x}" in opcode.syntax:
        return 2 * REGISTER
    return None


def vector_data(opcode: Opcode, file: str, nbytes: int, random: np.random.Generator) -> bytes:
    """The contents of a register of that file, or of memory that is loaded."""
    if not has_floats(opcode):
        return _integers(nbytes, random) if file == "accumulator" else random.bytes(nbytes)
    sign = random.choice((-1, 1))
    if file == "accumulator":
        # Eleven bits, which bfloat16 must round, and to which any product below adds exactly.
        lanes = nbytes // 4
        values = sign * random.integers(1024, 1920, lanes) / 2.0 ** random.integers(1, 4, lanes)
        return bytes(values.astype(np.float32).tobytes())
    if _has_blocks(opcode):
        exponents = _UNIT_EXPONENT + random.integers(-1, 2, BLOCK)
        return bytes(np.append(sign * random.integers(1, 20, REGISTER), exponents).astype(np.uint8).tobytes())
    return bytes((sign * random.integers(1, 16, nbytes // 2)).astype(BF16).tobytes())


def _integers(nbytes: int, random: np.random.Generator) -> bytes:
    """Of all magnitudes, so that some saturate when they are narrowed and some do not, in lanes of 32 or 64 bits."""
    wide = np.frombuffer(random.bytes(nbytes), np.int64)
    return bytes((wide >> random.integers(0, 56, len(wide))).tobytes())
