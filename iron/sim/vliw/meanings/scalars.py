"""Scalar arithmetic. Operands are unsigned words."""

import operator

import numpy as np

from iron.sim.vliw.meanings.table import bits_of, meaning
from iron.sim.vliw.native.lanes import Lanes, where
from iron.sim.vliw.operation import TracedInstruction

_PLAIN = {"add.nc": operator.add, "mul": operator.mul, "and": operator.and_, "or": operator.or_, "xor": operator.xor}


@meaning(r"add\.nc|mul|and|or|xor")
def plain(op: TracedInstruction, a: Lanes, b: Lanes) -> Lanes:
    """An operation on two words that sets no flag."""
    result: Lanes = _PLAIN[op.name](a, b)
    return result


@meaning(r"add|adc|sub|sbc")
def carrying(op: TracedInstruction, a: Lanes, b: Lanes) -> Lanes:
    """A subtraction adds the complement, so the carry is set when there is no borrow."""
    subtracts = op.name in ("sub", "sbc")
    carry = op.read("srcarry") & 1 if op.name in ("adc", "sbc") else op.constant(int(subtracts))
    total = a.astype(np.uint64) + (~b if subtracts else b).astype(np.uint64) + carry.astype(np.uint64)
    if "srcarry" in op.opcode.timing.writes:
        op.write("srcarry", total >> 32)
    return total


@meaning(r"mac|msc")
def multiply_add(op: TracedInstruction, total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """Add a product to a word, or take it away."""
    return total + a * b if op.name == "mac" else total - a * b


@meaning(r"abs")
def absolute(op: TracedInstruction, a: Lanes) -> Lanes:
    """The magnitude of a signed word."""
    negative = a.signed() < 0
    if "srcarry" in op.opcode.timing.writes:
        op.write("srcarry", negative.astype(np.uint32))
    return where(negative, -a, a)


@meaning(r"ashl|lshl")
def shift(op: TracedInstruction, a: Lanes, amount: Lanes) -> Lanes:
    """A negative amount shifts to the right."""
    value = a.signed() if op.name == "ashl" else a
    left, right = (amount & 31).view(value.dtype), (-amount & 31).view(value.dtype)
    return where(amount.signed() < 0, value >> right, value << left)


@meaning(r"(?P<relation>eq|ne|lt|ge)(?P<form>u|z)?")
def compare(op: TracedInstruction, a: Lanes, b: Lanes | None = None, *, relation: str, form: str | None) -> Lanes:
    """1 if a relation holds between two words, or between a word and zero, and otherwise 0."""
    b = op.constant(0) if b is None else b
    if form != "u":
        a, b = a.signed(), b.signed()
    holds = {"eq": Lanes.equals, "ne": Lanes.differs, "lt": Lanes.__lt__, "ge": Lanes.__ge__}[relation](a, b)
    return holds.astype(np.uint32)


@meaning(r"sel\.(?P<test>eqz|nez)")
def select(op: TracedInstruction, a: Lanes, b: Lanes, condition: Lanes, *, test: str) -> Lanes:
    """One of two words, by whether a third is zero."""
    return where(condition.equals(0), a, b) if test == "eqz" else where(condition.equals(0), b, a)


@meaning(r"(?:extend|lda)\.(?P<sign>[su])(?P<width>8|16)")
def extend(op: TracedInstruction, a: Lanes, *, sign: str, width: str) -> Lanes:
    """The low byte or half of a word, extended by its sign or by zeros."""
    nbytes = bits_of(width) // 8
    return a.resized(nbytes).view(f"{'i' if sign == 's' else 'u'}{nbytes}").astype(np.int32)


@meaning(r"clz")
def leading_zeros(op: TracedInstruction, a: Lanes) -> Lanes:
    """How many zeros stand above the highest set bit."""
    return a.apply("ctlz", "i1 false")


@meaning(r"clb")
def leading_bits(op: TracedInstruction, a: Lanes) -> Lanes:
    """The sign bit counts, as xdna-emu has it."""
    return where(a.signed() < 0, ~a, a).apply("ctlz", "i1 false")


@meaning(r"popcount")
def count_ones(op: TracedInstruction, a: Lanes) -> Lanes:
    """How many bits are set."""
    return a.apply("ctpop")


@meaning(r"divs")
def division_step(op: TracedInstruction, quotient: Lanes, remainder: Lanes, divisor: Lanes) -> tuple[Lanes, Lanes]:
    """One step of restoring division. r31 starts as the dividend, whose bits the quotient's push out."""
    shifted = remainder << 1 | quotient >> 31
    fits = shifted >= divisor
    return where(fits, shifted - divisor, shifted), quotient << 1 | fits.astype(np.uint32)
