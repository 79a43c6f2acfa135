"""The multiplier and the accumulators' adder. A configuration word in a scalar register says what they compute."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from iron.sim.vliw.errors import NotModelled
from iron.sim.vliw.meanings import block_floats, floats, sparse
from iron.sim.vliw.meanings.control import read_cascade_into_quarter
from iron.sim.vliw.meanings.conversions import integers
from iron.sim.vliw.meanings.shapes import ACC32, ACC64, FLOAT, SHAPES, Shape, matrix
from iron.sim.vliw.meanings.table import meaning
from iron.sim.vliw.native.lanes import Lanes, where
from iron.sim.vliw.operation import TracedInstruction

_WIDEST_FACTOR = 128
_BLOCK_MODE = (FLOAT, 1, 0)


class Configuration(NamedTuple):
    """The fields of the word."""

    word: int
    clears: bool
    """The first accumulator counts as zero."""
    mode: tuple[int, int, int]
    right_signed: bool
    left_signed: bool
    shifts: bool
    """The first accumulator is shifted left by 16."""
    negations: tuple[bool, bool, bool]
    """Of the terms in order: the product if there is one, and each accumulator."""
    mask: int
    """Negates single terms of a complex product."""

    @classmethod
    def of(cls, word: int) -> Configuration:
        clears, right, left, shifts, *negations = (bool(word >> bit & 1) for bit in (0, 8, 9, 10, 11, 12, 13))
        mode = word >> 1 & 3, word >> 3 & 3, word >> 5 & 7
        return cls(word, clears, mode, right, left, shifts, (negations[0], negations[1], negations[2]), word >> 16)

    def unknown(self) -> NotModelled:
        return NotModelled(f"configuration {self.word:#x}")


# For each mnemonic, whether it negates the product, the first accumulator and the second.
_PRODUCT_SIGNS = {
    "mul": (False,),
    "negmul": (True,),
    "mac": (False, False),
    "msc": (True, False),
    "negmac": (True, True),
    "negmsc": (False, True),
    "addmac": (False, False, False),
    "addmsc": (True, False, False),
    "submac": (False, False, True),
    "submsc": (True, False, True),
}
_SUM_SIGNS = {
    "add": (False, False),
    "sub": (False, True),
    "negadd": (True, True),
    "negsub": (True, False),
    "neg": (True,),
}


@meaning(rf"v(?P<action>{'|'.join(_PRODUCT_SIGNS)})(\.f)?")
def multiply(op: TracedInstruction, *operands: Lanes, action: str) -> Lanes:
    """The operands are the accumulators that it adds to, the two factors and the word."""
    nbytes, shapes = op.result_bytes, SHAPES[op.architecture]

    def compute(*values: Lanes, word: int) -> Lanes:
        *accumulators, a, b = values
        configuration = Configuration.of(word)
        signs = _signs(_PRODUCT_SIGNS[action], configuration)
        if configuration.mode == _BLOCK_MODE and a.nbytes == b.nbytes == block_floats.REGISTER_BYTES:
            return _float_sum([_block_product(a, b, configuration)], accumulators, signs, configuration)
        shape = shapes.get(configuration.mode)
        if b.nbytes == sparse.REGISTER_BYTES and (product := sparse.MODES[op.architecture].get(configuration.mode)):
            shape, b = product.shape, product.expanded(b)
        if shape is None or (configuration.mask and shape.negated_by is None) or a.nbytes % 64 or b.nbytes % 64:
            raise configuration.unknown()
        if op.architecture == "aie2p":
            # Either factor may be one vector or two. One counts as if zeros followed it.
            a, b = a.resized(_WIDEST_FACTOR), b.resized(_WIDEST_FACTOR)
        if configuration.mode[0] == FLOAT:
            return _float_sum(_float_products(a, b, shape, nbytes // 4), accumulators, signs, configuration)
        return _integer_sum(_integer_product(a, b, shape, configuration), accumulators, signs, configuration)

    return op.specialise(compute, nbytes, *operands[:-1], word=operands[-1])


@meaning(rf"v(?P<action>{'|'.join(_SUM_SIGNS)})(?P<floating>\.f)?")
def accumulate(op: TracedInstruction, *operands: Lanes, action: str, floating: str | None) -> Lanes:
    """Add, subtract or negate accumulators, as a configuration word says."""

    def compute(*accumulators: Lanes, word: int) -> Lanes:
        configuration = Configuration.of(word)
        signs = [False, *_signs(_SUM_SIGNS[action], configuration)]
        if floating:
            return _float_sum([], accumulators, signs, configuration)
        return _integer_sum(None, accumulators, signs, configuration)

    return op.specialise(compute, op.result_bytes, *operands[:-1], word=operands[-1])


@meaning(r"v(?P<action>addmac|addmsc|add|sub)(?P<floating>\.f)?\.cascade(\.step)?", by_hand=True)
def with_cascade(op: TracedInstruction, *, action: str, floating: str | None) -> None:
    """The cascade stands for the second accumulator."""
    first, *rest = (op.read(letter) for letter in op.inputs() if letter not in "rv")
    operands = [first, read_cascade_into_quarter(op), *rest]
    if action in _PRODUCT_SIGNS:
        op.write(op.outputs()[0], multiply(op, *operands, action=action))
    else:
        op.write(op.outputs()[0], accumulate(op, *operands, action=action, floating=floating))


def _signs(of_mnemonic: Sequence[bool], configuration: Configuration) -> list[bool]:
    return [one != other for one, other in zip(of_mnemonic, configuration.negations, strict=False)]


def _accumulator_type(configuration: Configuration) -> type[np.signedinteger]:
    if configuration.mode[0] not in (ACC32, ACC64):
        raise configuration.unknown()
    return np.int32 if configuration.mode[0] == ACC32 else np.int64


def _integer_product(a: Lanes, b: Lanes, shape: Shape, configuration: Configuration) -> Lanes:
    # A product that fits in 32 bits is made in 32 bits, which the host does much faster.
    signed = configuration.left_signed or configuration.right_signed
    narrow = np.int32 if signed else np.uint32
    exact = np.int64 if shape.left_bits + shape.right_bits > 32 else narrow
    left = integers(a, shape.left_bits, configuration.left_signed).astype(exact)
    right = integers(b, shape.right_bits, configuration.right_signed).astype(exact)
    if shape.left.max() >= len(left) or shape.right.max() >= len(right):
        raise configuration.unknown()
    if shape.left_bits == 32 and configuration.mask & 0x33 != configuration.mask >> 2 & 0x33:
        raise configuration.unknown()  # Such a mask gives the two halves of a 32-bit factor different signs.
    wide = _accumulator_type(configuration)
    products = [(left[i] * right[j]).astype(wide) for i, j in zip(shape.left, shape.right, strict=True)]
    if shape.negated_by is not None:
        negated = (products[0].constant(row, np.bool_) for row in configuration.mask >> shape.negated_by & 1)
        products = [where(minus, -product, product) for minus, product in zip(negated, products, strict=True)]
    return reduce(add, products)


def _integer_sum(
    product: Lanes | None, accumulators: Sequence[Lanes], signs: Sequence[bool], configuration: Configuration
) -> Lanes:
    terms = [accumulator.view(_accumulator_type(configuration)) for accumulator in accumulators]
    if terms and configuration.clears:
        terms[0] = terms[0] & 0
    elif terms and configuration.shifts:
        terms[0] = terms[0] << 16
    signed = [
        -term if minus else term for term, minus in zip([product, *terms], signs, strict=True) if term is not None
    ]
    return reduce(add, signed)


def _float_products(a: Lanes, b: Lanes, shape: Shape, lanes: int) -> list[floats.Addend]:
    left, right = (floats.term(floats.from_bfloat16(each)) for each in (a, b))
    pairs = zip(shape.left[:, :lanes], shape.right[:, :lanes], strict=True)
    return [floats.product(left.at(i), right.at(j)) for i, j in pairs]


def _block_product(a: Lanes, b: Lanes, configuration: Configuration) -> floats.Addend:
    """Each row of 8 mantissas has one exponent, and the second factor is transposed."""
    shape = matrix(8, 8, 8, 8, 8)
    shape = shape._replace(right=np.arange(64).reshape(8, 8).T.reshape(-1)[shape.right])
    sums = _integer_product(a[:64], b[:64], shape, configuration._replace(mode=(ACC32, 1, 0)))
    row, column = np.indices((8, 8)).reshape(2, -1)
    return floats.block_product(sums, a[64:].astype(np.int32)[row] + b[64:].astype(np.int32)[column])


def _float_sum(
    products: Sequence[floats.Addend],
    accumulators: Sequence[Lanes],
    signs: Sequence[bool],
    configuration: Configuration,
) -> Lanes:
    data = list(accumulators)
    if data and configuration.clears:
        data[0] = data[0] & 0
    terms = [(product, signs[0]) for product in products]
    terms += zip(map(floats.term, data), signs[1:], strict=True)
    return floats.total([term.negated() if minus else term for term, minus in terms])
