"""Random cores with scalars, data-dependent indices, branches and loops, each with what Python and NumPy make of it.

A core is written once, against a few functions that are either iron's or plain Python's. So the expected result owes
nothing to the tracer, the checker or the simulator.
"""

import random

import numpy as np
from kernels import INTEGERS, design_of, sample

import iron
from iron import bfloat16

SIZE, OBJECTS = 64, 3
_TYPES = (*INTEGERS, np.int64, np.float32, bfloat16)
_BINARY = (np.add, np.subtract, np.multiply, np.minimum, np.maximum)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.floor_divide, np.remainder, np.left_shift, np.right_shift)
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


class Traced:
    where = staticmethod(iron.where)

    @staticmethod
    def loop(trips, body):
        for i in iron.range(trips):
            body(i)

    @staticmethod
    def branch(condition, body):
        with iron.when(condition):
            body()


class Plain:
    @staticmethod
    def where(condition, a, b):
        return np.where(condition, a, b)[()]

    @staticmethod
    def loop(trips, body):
        for i in range(int(trips)):
            body(i)

    @staticmethod
    def branch(condition, body):
        if condition:
            body()


def _is_float(dtype):
    return np.dtype(dtype) in (np.dtype(np.float32), np.dtype(bfloat16))


def _cast(ops, x, dtype):
    """A float that an integer type cannot hold has no defined cast."""
    if _is_float(x.dtype) and not _is_float(dtype):
        small = np.dtype(x.dtype).type(100)
        x = ops.where(np.less(np.absolute(x), small), np.absolute(x) if np.dtype(dtype).kind == "u" else x, small)
    return x.astype(dtype)


class _Author:
    """Makes the program as closures over (ops, y, xs, counters), so that running it draws no random numbers."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def index(self, depth, loops, limit=SIZE):
        """In range(limit), through arithmetic that overflows 32 bits on the way."""
        rng = self.rng
        if loops and rng.random() < 0.5:
            which, divisor = rng.randrange(loops), rng.choice([1, 3, 64, 65536, 1000003])
            factor, addend = rng.choice([1, -7, 1103515245, -(2**31), 2**33 + 1]), rng.choice([0, -5, 12345, 2**32])
            return lambda ops, y, xs, at: (at[which] * factor + addend) // divisor % limit
        if depth and rng.random() < 0.7:
            number = self.scalar(rng.choice((*INTEGERS, np.int64)), depth - 1, loops)
            return lambda *state: number(*state) % limit
        constant = rng.randrange(limit)
        return lambda *state: constant

    def scalar(self, dtype, depth, loops):
        rng = self.rng
        kind = rng.choice(["load", "sum", "cast", "unary", "where", "constant", "binary", "binary", "binary"])
        if not depth or kind == "load":
            which, index = rng.randrange(2), self.index(depth, loops, rng.choice([61, SIZE]))
            return lambda ops, y, xs, at: _cast(ops, xs[which][index(ops, y, xs, at)], dtype)
        if kind == "sum":
            which, length = rng.randrange(2), rng.choice([2, 3, SIZE])
            return lambda ops, y, xs, at: _cast(ops, xs[which][:length], np.int32).sum().astype(dtype)
        if kind == "cast":
            other = self.scalar(rng.choice(_TYPES), depth - 1, loops)
            return lambda ops, *rest: _cast(ops, other(ops, *rest), dtype)
        a = self.scalar(dtype, depth - 1, loops)
        if kind == "unary":
            function = rng.choice([np.negative, np.absolute, np.rint if _is_float(dtype) else np.invert])
            return lambda *state: function(a(*state))
        function = rng.choice(_BINARY + ((np.divide,) if _is_float(dtype) else _BITWISE))
        if kind == "constant":
            number = np.dtype(dtype).type(rng.choice([0, 1, 2, 3, 7, 10, 31, 32, 61, 127]))
            return lambda *state: function(a(*state), number)
        b = self.scalar(dtype, depth - 1, loops)
        if kind == "where":
            condition = self.condition(depth - 1, loops)
            return lambda ops, *rest: ops.where(condition(ops, *rest), a(ops, *rest), b(ops, *rest))
        # The sign of a zero that `minimum` or `maximum` picks is not kept, and a division would show it.
        if function is np.divide:
            return lambda *state: np.divide(a(*state), np.absolute(b(*state)))
        return lambda *state: function(a(*state), b(*state))

    def condition(self, depth, loops):
        dtype, compare = self.rng.choice(_TYPES), self.rng.choice(_COMPARISONS)
        a, b = self.scalar(dtype, depth, loops), self.scalar(dtype, 0, loops)
        return lambda *state: compare(a(*state), b(*state))

    def statement(self, dtype, depth, loops):
        rng = self.rng
        kind = rng.choice(
            ["element", "element", "window", "strided", "pixels", "table"] + ["loop", "branch"] * min(depth, 2)
        )
        if kind == "loop":
            trips, body = self.index(1, loops, 5), self.block(dtype, depth - 1, loops + 1)
            return lambda ops, y, xs, at: ops.loop(trips(ops, y, xs, at), lambda i: body(ops, y, xs, (*at, i)))
        if kind == "branch":
            condition, body = self.condition(1, loops), self.block(dtype, depth - 1, loops)
            return lambda ops, *rest: ops.branch(condition(ops, *rest), lambda: body(ops, *rest))
        value, index, which = self.scalar(dtype, 2, loops), self.index(1, loops, 24), rng.randrange(2)

        def assign(ops, y, xs, at):
            start, number = index(ops, y, xs, at), value(ops, y, xs, at)
            if kind == "element":
                y[start] = number
            elif kind == "window":
                y[start : start + 40] = np.maximum(_cast(ops, xs[which][:40], dtype), number)
            elif kind == "pixels":
                source = _cast(ops, xs[which][start : start + 40], dtype)
                y[0:60:3], y[1:60:3], y[2:60:3] = source[1::2], number, np.maximum(source[-2::-2], number)
            elif kind == "table":
                positions = _cast(ops, xs[1 - which][start : start + 40], np.uint8) & 31
                y[:40] = _cast(ops, xs[which][positions], dtype)
            else:
                y[::-3] = np.multiply(_cast(ops, xs[which][start : start + 22], dtype), number)

        return assign

    def block(self, dtype, depth, loops):
        statements = [self.statement(dtype, depth, loops) for _ in range(self.rng.randint(1, 2))]

        def run(*state):
            for statement in statements:
                statement(*state)

        return run


def random_core(seed, device):
    """A design, its inputs, and its output by NumPy."""
    author = _Author(seed)
    output, *inputs = (author.rng.choice((*INTEGERS, np.float32, bfloat16)) for _ in range(3))
    program = author.block(output, 2, 0)

    def body(y, *xs):
        y[...] = 1
        program(Traced, y, xs, ())

    specs = [((SIZE,), dtype) for dtype in (output, *inputs)]
    data = np.random.default_rng(seed)
    arrays = {f"x{n}": sample(data, (OBJECTS, SIZE), dtype) for n, dtype in enumerate(inputs)}
    expected = np.ones((OBJECTS, SIZE), output)
    with np.errstate(all="ignore"):
        for y, *xs in zip(expected, *arrays.values(), strict=True):
            program(Plain, y, xs, ())
    return design_of(body, *specs, device=device, objects=OBJECTS), arrays, expected
