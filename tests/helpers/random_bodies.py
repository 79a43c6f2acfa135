"""Random cores as Python source, which runs unchanged on tiles and on NumPy arrays.

Features are composed: views with steps, reversal and traced offsets on both sides of an assignment, joining,
reductions, products, look-ups and other widths, in several statements that share their storage, inside loops and
branches. Floats are used only in ways that give one result. `print(random_body(seed).source)` shows a case.
"""

import random
from contextlib import nullcontext
from functools import partial
from math import prod
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from kernels import design_of, sample

import iron
from iron import bfloat16

OBJECTS = 2
_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
_FLOATS = ("bfloat16", "float32")
_TYPES = {name: bfloat16 if name == "bfloat16" else np.dtype(name).type for name in (*_INTEGERS, "int64", *_FLOATS)}
_MOST_ELEMENTS = 1024
_INEXACT = (
    "np.exp(-abs(v)) * 3", "np.sqrt(abs(v))", "np.tanh(v) * 4", "np.log(abs(v) + 1)", "v / (abs(v) * 2 + 1) * 2",
    "8 * (1 / (1 + np.exp(-v)))", "v / (1 + np.exp(-v))",
)  # fmt: skip
"""For whole numbers up to 9, none of these is near a half. So their rounded results are the same everywhere."""


# The functions of `iron`, in NumPy.


def _matmul(a, b, acc=None):
    wide = np.float32 if a.dtype.name in _FLOATS else np.int32
    product = a.astype(wide) @ b.astype(wide)
    return product if acc is None else product + acc


def _saturate(x, dtype):
    return np.clip(x.astype(np.int64), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _nibbles(x):
    if isinstance(x, iron.Tile):
        return x.view(iron.int4 if x.dtype is np.int8 else iron.uint4)
    return np.stack([x << 4 >> 4, x >> 4], -1).reshape(*x.shape[:-1], -1)


def _table(seed, shape, dtype):
    return sample(np.random.default_rng(seed), shape, dtype)


_PLAIN = SimpleNamespace(
    range=range,
    constant=np.array,
    local=lambda shape, dtype, init: np.full(shape, init, dtype),
    matmul=_matmul,
    saturate=_saturate,
    round_shift=lambda x, bits: (x >> bits) + (x >> bits - 1 & 1),
    when=lambda condition: nullcontext(),
)


class Body(NamedTuple):
    source: str
    specs: tuple
    """(shape, dtype) of the output and of the two inputs."""
    layouts: tuple
    seed: int

    @staticmethod
    def of(lines, specs, layouts=(None, None, None), seed=0):
        return Body("def body(y, x0, x1):\n" + "".join(f"    {line}\n" for line in lines), specs, layouts, seed)

    def _function(self, language, source):
        names = {"np": np, "iron": language, "nibbles": _nibbles, "table": _table, **_TYPES}
        exec(compile(source, f"body {self.seed}", "exec"), names)
        return names["body"]

    def design(self, device):
        body = self._function(iron, self.source)
        return design_of(body, *self.specs, device=device, objects=OBJECTS, layouts=self.layouts)

    def inputs(self):
        data = np.random.default_rng(self.seed)
        return {f"x{n}": sample(data, (OBJECTS, *shape), dtype) for n, (shape, dtype) in enumerate(self.specs[1:])}

    def expected(self):
        body = self._function(_PLAIN, self.source.replace("with iron.when", "if "))
        result = np.zeros((OBJECTS, *self.specs[0][0]), self.specs[0][1])
        with np.errstate(all="ignore"):
            for y, *xs in zip(result, *self.inputs().values(), strict=True):
                body(y, *xs)
        return result


class Term(NamedTuple):
    text: str
    dtype: str


def _cast(term, dtype):
    if term.dtype == dtype:
        return term.text
    if term.dtype in _FLOATS and dtype not in _FLOATS:
        # A float that an integer type cannot hold has no defined cast.
        return f"np.where(abs(f := {term.text}) < 100, abs(f), {term.dtype}(1)).astype({dtype})"
    return f"{term.text}.astype({dtype})"


def _whole_numbers(term, dtype):
    """Floats whose sums are exact in any order."""
    return f"np.rint(np.minimum(np.maximum({_cast(term, dtype)}, {dtype}(-9)), {dtype}(9)))"


def _with(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _inserted(shape, axis, size):
    return (*shape[:axis], size, *shape[axis:])


class _Author:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.is_blocked = rng.random() < 0.35
        """Whether sizes suit the matrix unit, so that buffers get tiled layouts."""
        self.types = rng.sample((*_INTEGERS, "int8", "int16", "int32", *_FLOATS), rng.randint(1, 3))
        self.buffers = {name: (self.buffer_shape(), self.dtype()) for name in ("y", "x0", "x1")}
        self.offsets = {}
        """The greatest value of each traced integer in scope."""
        self.scalars = []
        self.names = 0

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def dtype(self):
        return self.rng.choice(self.types)

    def integer_type(self):
        return self.rng.choice([each for each in self.types if each not in _FLOATS] or _INTEGERS)

    def buffer_shape(self):
        rng = self.rng
        if self.is_blocked:
            return (*rng.choice([(), (), (), (2,)]), rng.choice([8, 16, 16, 24]), rng.choice([8, 16, 16, 32]))
        return rng.choice([
            (4 * rng.randint(4, 120),), (rng.randint(2, 9), 4 * rng.randint(2, 25)), (rng.choice([2, 4]), 64),
            (4 * rng.randint(2, 20), rng.randint(2, 5)), (rng.randint(2, 4), 4 * rng.randint(1, 5), rng.randint(2, 9)),
        ])  # fmt: skip

    def layout(self, shape):
        rows, columns = self.rng.choice([2, 4, 8]), self.rng.choice([4, 8, 16])
        divides = len(shape) > 1 and shape[-2] % rows == shape[-1] % columns == 0
        return iron.tiled(rows, columns) if divides and self.rng.random() < 0.3 else None

    # Views.

    def start(self, room):
        """An index from 0 to `room`, which may be traced."""
        rng = self.rng
        name, most = rng.choice([*self.offsets.items(), *self.offsets.items(), (None, 0)])
        scale = rng.choice([8, 8, 1] if self.is_blocked else [1, 1, 2, 3, 16, 32])
        if name and most * scale <= room:
            first = rng.choice([0, rng.randint(0, room - most * scale)])
            return rng.choice([f"{first} + {scale} * {name}"] * 3 + [f"{first + most * scale} - {scale} * {name}"])
        return str(rng.choice([0, room, rng.randint(0, room)]))

    def cut(self, size, length):
        """Subscripts that take `length` of `size` elements: first a run, and then a step along that."""
        step = self.rng.choice([1] * (12 if self.is_blocked else 5) + [-1, -1, 2, 2, 3, 4, -2, -3, 5, 8])
        step = step if (length - 1) * abs(step) < size else 1
        span = (length - 1) * abs(step) + 1
        start = self.start(size - span)
        return f"{start} : {start} + {span}", f"::{step}"

    def window(self, name, shape):
        """A view of a buffer that has the shape, or None."""
        rng, (sizes, _) = self.rng, self.buffers[name]
        if len(shape) <= len(sizes):
            axes = rng.sample(range(len(sizes)), len(shape))
            axes = (
                axes if rng.random() < 0.2 else rng.choice([sorted(axes), range(len(sizes) - len(shape), len(sizes))])
            )
            if all(length <= sizes[axis] for axis, length in zip(axes, shape, strict=True)):
                cuts = {axis: self.cut(sizes[axis], length) for axis, length in zip(axes, shape, strict=True)}
                runs = [cuts[axis][0] if axis in cuts else self.start(size - 1) for axis, size in enumerate(sizes)]
                text = f"{name}[{', '.join(runs)}]"
                if any(step != "::1" for _, step in cuts.values()):
                    text += f"[{', '.join(cuts[axis][1] for axis in sorted(axes))}]"
                order = [sorted(axes).index(axis) for axis in axes]
                return text if order == sorted(order) else f"{text}.transpose({order})"
        if shape and prod(shape) <= prod(sizes):
            return "{}.reshape(-1)[{}][{}].reshape({})".format(name, *self.cut(prod(sizes), prod(shape)), shape)
        return None

    def view(self, shape):
        rng = self.rng
        for name in rng.sample(list(self.buffers), len(self.buffers)):
            if text := self.window(name, shape):
                return Term(text, self.buffers[name][1])
        return self.broadcast(shape, 0)

    def part_of(self, sizes):
        """The shape of some view of a buffer."""
        rng = self.rng
        if self.is_blocked and rng.random() < 0.8:
            return tuple(rng.choice([size, size, min(size, 8)]) for size in sizes[rng.choice([0, -2]) :])
        if rng.random() < 0.15:
            return (rng.randint(1, prod(sizes)),)
        lengths = [rng.choice([size, size, size - 1, size // 2, size // 3, rng.randint(1, size)]) for size in sizes]
        return tuple(max(length, 1) for length in lengths[rng.choice([0, 0, 0, -1]) :])

    # Values of a given shape.

    def value(self, shape, depth):
        if depth <= 0 or prod(shape) > _MOST_ELEMENTS:
            return self.view(shape)
        makers = [self.binary, self.binary, self.binary, self.unary, self.unary, self.choice, self.reduction]
        if shape:
            makers += [self.broadcast, self.joined, self.joined, self.rearranged, self.look_up, self.other_width]
            makers += [self.product] * (6 if self.is_blocked else 1) + [self.filtered]
        return self.rng.choice(makers)(shape, depth - self.rng.choice([1, 1, 2]))

    def typed(self, shape, depth, dtype):
        return _cast(self.value(shape, depth), dtype)

    def broadcast(self, shape, depth):
        smaller = self.value(_with(shape, self.rng.randrange(len(shape)), 1), depth)
        return Term(f"np.broadcast_to({smaller.text}, {shape})", smaller.dtype)

    def operand(self, shape, depth, dtype):
        """What may stand beside a value of the shape."""
        rng = self.rng
        if self.offsets and dtype not in _FLOATS and rng.random() < 0.15:
            return f"(({rng.choice(list(self.offsets))} * 7 + np.int32(1)).astype({dtype}))"
        if self.scalars and rng.random() < 0.3:
            return _cast(rng.choice(self.scalars), dtype)
        if rng.random() < 0.25:
            return f"{dtype}({rng.choice([0, 1, 2, 3, 5, 8, 31, 100, 127])})"
        return self.typed(rng.choice([shape, shape, shape, shape[1:], ()]), depth, dtype)

    def binary(self, shape, depth):
        rng, left = self.rng, self.value(shape, depth)
        dtype = rng.choice([left.dtype] * 6 + [self.dtype(), "int32", "int32", "int64"])
        forms = ["({} * {})", "np.minimum({}, {})", "np.maximum({}, {})"]
        if dtype != "float32":
            forms += ["({} + {})", "({} - {})"] * 2
        if dtype not in _FLOATS:
            forms += [
                "({} ^ {})",
                "({} & {})",
                "({} >> ({} & 7))",
                rng.choice(["({} // {})", "({} % {})", "({} << {})"]),
            ]
        sides = [_cast(left, dtype), self.operand(shape, depth, dtype)]
        return Term(rng.choice(forms).format(*sides[:: rng.choice([1, 1, -1])]), dtype)

    def unary(self, shape, depth):
        rng, (text, dtype) = self.rng, (term := self.value(shape, depth))
        narrow, bits, other = rng.choice(_INTEGERS), rng.randint(1, 7), self.dtype()
        forms = [Term(f"{name}({text})", dtype) for name in ("abs", "np.negative", "np.square")]
        forms += [Term(_cast(term, other), other), Term(f"{text}.copy()", dtype)]
        if dtype in _FLOATS:
            function = f"(lambda v: {rng.choice(_INEXACT)})({_whole_numbers(term, dtype)})"
            forms += [Term(f"np.rint({function}.astype({each}))", each) for each in (dtype, *_FLOATS)]
            return rng.choice([*forms, Term(f"np.floor({text})", dtype), Term(_cast(term, "float32"), "float32")])
        return rng.choice([
            *forms, Term(_cast(term, "int32"), "int32"), Term(f"iron.saturate({text}, {narrow})", narrow),
            Term(f"iron.saturate(iron.round_shift({text}, {bits}), {narrow})", narrow), Term(f"np.sign({text})", dtype),
            Term(f"np.clip({text} >> {bits}, {bits}, {bits * 17}).astype({narrow})", narrow),
            Term(f"({text} {rng.choice(['//', '%'])} {rng.choice([3, 4, 10, 127])})", dtype),
        ])  # fmt: skip

    def condition(self, shape, depth):
        text, dtype = self.value(shape, depth)
        return f"({text} {self.rng.choice(['<', '>=', '==', '!=', '>'])} {self.operand(shape, 0, dtype)})"

    def choice(self, shape, depth):
        (text, dtype), condition = self.value(shape, depth), self.condition(self.rng.choice([shape, shape[1:]]), depth)
        return Term(f"np.where({condition}, {text}, {self.operand(shape, 0, dtype)})", dtype)

    def reduction(self, shape, depth):
        rng, axis = self.rng, self.rng.randint(0, len(shape))
        size = max(min(rng.choice([2, 3, 4, 8, 9, 16, 33, 70]), _MOST_ELEMENTS // prod(shape)), 2)
        larger, axes = _inserted(shape, axis, size), axis
        if rng.random() < 0.2 and prod(larger) * 2 <= _MOST_ELEMENTS:
            larger, axes = (*larger, 2), (axis, len(larger))
        term, kind = self.value(larger, depth), rng.choice(["sum", "sum", "max", "min", "argmax", "any"])
        if kind == "any":
            return Term(f"({term.text} > 2).{rng.choice(['any', 'all', 'sum'])}({axes}).astype(int16)", "int16")
        if kind == "argmax" and axes == axis:
            # ml_dtypes has its own idea of where a NaN ranks.
            text = _cast(term, "float32") if term.dtype in _FLOATS else term.text
            return Term(f"{text}.{rng.choice(['argmax', 'argmin'])}({axis})", "int64")
        if kind in ("max", "min"):
            return Term(f"{term.text}.{kind}({axes})", term.dtype)
        if term.dtype in _FLOATS:
            return Term(f"{_whole_numbers(term, term.dtype)}.sum({axes}, dtype=float32)", "float32")
        dtype = rng.choice([term.dtype, "int32", "int64"])
        return Term(f"{term.text}.sum({axes}, dtype={dtype})", dtype)

    def joined(self, shape, depth):
        rng, axis, dtype = self.rng, self.rng.choice([len(shape) - 1, self.rng.randrange(len(shape))]), self.dtype()
        size = shape[axis]
        if counts := [count for count in (2, 3, 4) if size % count == 0 and rng.random() < 0.6]:
            count = rng.choice(counts)
            parts = [self.typed(_with(shape, axis, size // count), depth, dtype) for _ in range(count)]
            return Term(f"np.stack([{', '.join(parts)}], {axis + rng.choice([0, 1, 1])}).reshape({shape})", dtype)
        if size == 1:
            return self.view(shape)
        first = rng.randint(1, size - 1)
        parts = [self.typed(_with(shape, axis, length), depth, dtype) for length in (first, size - first)]
        return Term(f"np.concatenate([{', '.join(parts)}], {axis})", dtype)

    def rearranged(self, shape, depth):
        rng, axis = self.rng, self.rng.randrange(len(shape))
        size, source = shape[axis], shape
        kind = rng.choice(["roll", "flip", "transpose", "reshape", "slice", "pad", "repeat", "take", "scan"])
        if kind == "roll":
            form = f"np.roll({{}}, {rng.choice([rng.randint(-size, size), *self.offsets])}, {axis})"
        elif kind == "transpose":
            source, form = shape[::-1], "{}.T"
        elif kind == "reshape":
            source, form = rng.choice([shape[::-1], (prod(shape),)]), f"{{}}.reshape({shape})"
        elif kind == "slice":
            source, before = _with(shape, axis, size * rng.choice([1, 2, 3]) + 2), ":, " * axis
            run, step = self.cut(source[axis], size)
            form = f"{{}}[{before}{run}][{before}{step}]"
        elif kind == "pad" and size > 4:
            widths = _with(((0, 0),) * len(shape), axis, (rng.randint(0, 2), rng.randint(0, 2)))
            source = _with(shape, axis, size - sum(widths[axis]))
            form = f"np.pad({{}}, {widths}, {rng.choice(['constant', 'edge', 'reflect', 'wrap'])!r})"
        elif kind == "repeat" and size % (count := rng.choice([2, 2, 3, 4])) == 0:
            source, form = _with(shape, axis, size // count), f"np.repeat({{}}, {count}, {axis})"
        elif kind == "take":
            form = f"np.take({{}}, table({rng.randrange(99)}, {size}, uint16) % {size}, {axis})"
        elif kind == "scan" and size <= 16:
            dtype = self.integer_type()
            return Term(f"np.cumsum({self.typed(shape, depth, dtype)}, {axis}, dtype={dtype})", dtype)
        else:
            form = f"np.flip({{}}, {axis})"
        text, dtype = self.value(source, depth)
        return Term(form.format(text), dtype)

    def look_up(self, shape, depth):
        rng, size = self.rng, self.rng.choice([2, 7, 16, 61, 128])
        row = shape[-1:] if len(shape) > 1 and shape[-1] <= 8 and rng.random() < 0.7 else ()
        dtype = self.dtype()
        constant = Term(f"iron.constant(table({rng.randrange(99)}, {(size, *row)}, {dtype}))", dtype)
        entries = constant if rng.random() < 0.5 else self.value((size, *row), depth)
        indices = self.typed(shape[: len(shape) - len(row)], depth, self.integer_type())
        bounded = rng.choice([f"{indices} & {size - 1}", f"np.clip({indices}, 0, {size - 1})"])
        return Term(f"{entries.text}[{bounded}]", entries.dtype)

    def other_width(self, shape, depth):
        old, new = self.integer_type(), self.rng.choice(_INTEGERS)
        if shape[-1] % 2 == 0 and self.rng.random() < 0.4:
            dtype = self.rng.choice(["int8", "uint8"])
            return Term(f"nibbles({self.typed((*shape[:-1], shape[-1] // 2), depth, dtype)}).copy()", dtype)
        length, rest = divmod(shape[-1] * np.dtype(new).itemsize, np.dtype(old).itemsize)
        if rest:
            return self.view(shape)
        return Term(f"{self.typed((*shape[:-1], length), depth, old)}.copy().view({new})", new)

    def filtered(self, shape, depth):
        """Shifted windows of one value, each with its weight."""
        rng, dtype = self.rng, self.integer_type()
        taps, step, wide = rng.randint(2, 7), rng.choice([1, 1, 1, 2, 3, 4]), rng.choice([dtype, "int32"])
        span = (shape[-1] - 1) * step + 1
        source, name = self.typed((*shape[:-1], span + taps - 1), depth, dtype), self.name("w")
        tap = f"{name}[..., k : k + {span} : {step}].astype({wide}) * (k * k + {rng.randint(0, 9)})"
        return Term(f"(lambda {name}: sum({tap} for k in range({taps})))({source})", wide)

    def product(self, shape, depth):
        rng, dtype = self.rng, self.rng.choice([*self.types, "int8", "bfloat16"])
        inner = rng.choice([8, 16, 16, 32] if self.is_blocked else [1, 3, 8, 12])
        left = (*shape[:-1], inner)
        right = (*rng.choice([(), shape[:-2]]), inner, shape[-1])
        depth = rng.choice([0, 0, depth])
        if dtype in _FLOATS:
            a, b = (_whole_numbers(self.value(each, depth), dtype) for each in (left, right))
            return Term(f"iron.matmul({a}, {b})", "float32")
        factors = [self.typed(left, depth, dtype), self.typed(right, depth, rng.choice([dtype] * 4 + ["uint8"]))]
        if rng.random() < 0.3:
            factors.append(self.typed(rng.choice([shape, shape, shape[-1:]]), 0, "int32"))
        text = f"iron.matmul({', '.join(factors)})"
        narrow = self.integer_type()
        return rng.choice([
            Term(text, "int32"), Term(f"({text} + {self.operand(shape, 0, 'int32')})", "int32"),
            Term(f"iron.saturate(iron.round_shift({text}, {rng.randint(1, 12)}), {narrow})", narrow),
            Term(f"np.clip({text} >> {rng.randint(0, 9)}, 0, 100).astype({narrow})", narrow),
        ])  # fmt: skip

    # Statements, as lists of lines.

    def target(self):
        """A buffer to write, which is mostly not an input."""
        return self.rng.choice([name for name in self.buffers if name[0] != "x" or self.rng.random() < 0.1])

    def assigned(self, name, shape, depth):
        """NumPy takes no care of an overlap between one-dimensional views with different steps."""
        value = self.typed(shape, depth, self.buffers[name][1])
        return f"{value}.copy()" if len(shape) == 1 and name in value else value

    def assignment(self):
        rng, name = self.rng, self.target()
        sizes, dtype = self.buffers[name]
        shape = self.part_of(sizes)
        operators = ["="] * 4 + ["*="] + ["+=", "-="] * (dtype != "float32")
        value = self.assigned(name, shape, rng.choice([0, 1, 1, 2, 2, 3]))
        return [f"{self.window(name, shape)}[...] {rng.choice(operators)} {value}"]

    def turns(self):
        """Assignments that fill each other's gaps."""
        rng, name = self.rng, self.target()
        (*rows, columns), _ = self.buffers[name]
        count = min(rng.choice([2, 2, 3, 4]), columns)
        length = rng.choice([columns // count, rng.randint(1, columns // count)])
        start, lines = self.start(columns - length * count), []
        for turn in rng.sample(range(count), count):
            value = self.assigned(name, (*rows, length), rng.choice([0, 0, 1]))
            run = f"{name}[..., {start} : {start} + {length * count}]"
            lines += [f"{run}[..., {turn}::{count}] = {value}", *(self.assignment() if rng.random() < 0.15 else [])]
        return lines

    def planes(self):
        """Assignments to neighbouring parts of a buffer, each from a phase of the same pixels."""
        rng, name = self.rng, self.target()
        sizes, dtype = self.buffers[name]
        count, pixels = rng.choice([2, 3, 3, 4]), self.name("p")
        length = rng.randint(1, min(prod(sizes) // count, 100))
        source = self.value((length, count), rng.choice([0, 0, 1]))
        spacing = rng.choice([length, prod(sizes) // count])
        lines = [f"{pixels} = {source.text}.copy()" if name in source.text else f"{pixels} = {source.text}"]
        for turn in rng.sample(range(count), count):
            phase = _cast(Term(f"{pixels}[:, {rng.randrange(count)}]", source.dtype), dtype)
            value = rng.choice([phase, f"np.maximum({phase}, {self.operand((length,), 0, dtype)})"])
            lines.append(f"{name}.reshape(-1)[{turn * spacing} : {turn * spacing + length}] = {value}")
        return lines

    def declaration(self):
        rng, name, shape = self.rng, self.name("t"), self.buffer_shape()
        text, dtype = self.value(shape, rng.choice([0, 1, 2]))
        dtype, text = (dtype, text) if rng.random() < 0.6 else ("int32", _cast(Term(text, dtype), "int32"))
        self.buffers[name] = shape, dtype
        return [f"{name} = " + rng.choice([f"iron.local({shape}, {dtype}, {text})", f"{text}.copy()"])]

    def offset(self):
        """An index that comes from data."""
        name, text, most = self.name("k"), self.typed((), 0, "int32"), self.rng.choice([1, 3, 7])
        self.offsets[name] = most
        return [f"{name} = {text} & {most}"]

    def scalar(self):
        name, (text, dtype) = self.name("s"), self.value((), self.rng.choice([0, 0, 1, 2]))
        self.scalars.append(Term(name, dtype))
        return [f"{name} = {text}"]

    def nested(self, header, write, **offsets):
        outer = self.buffers, self.offsets, self.scalars
        self.buffers, self.offsets, self.scalars = dict(self.buffers), self.offsets | offsets, list(self.scalars)
        lines = write()
        self.buffers, self.offsets, self.scalars = outer
        return [header, *(f"    {line}" for line in lines)]

    def by_elements(self):
        """One or two loops around an assignment, as a C programmer would write them."""
        rng, name = self.rng, self.target()
        sizes, dtype = self.buffers[name]
        shape = rng.choice([(), (), self.part_of(sizes)[-1:]])

        def loop(write):
            counter, trips = self.name("i"), rng.randint(2, min(rng.choice(sizes), 40))
            return self.nested(f"for {counter} in iron.range({trips}):", write, **{counter: trips - 1})

        def update(place, earlier):
            value = self.assigned(name, shape, 0)
            forms = [value, value, f"np.maximum({earlier}, {value})"]
            if dtype not in _FLOATS:
                forms += [f"{earlier} + {value}", f"{value} * {self.operand(shape, 0, dtype)}"]
            return [f"{place}{'[...]' if shape else ''} = {rng.choice(forms)}"]

        def own_place():
            return update(*[self.window(name, shape)] * 2)

        def outer_place():
            """Its value is read in the inner loop, or before it."""
            place, held = self.window(name, shape), self.name("s")
            return [f"{held} = {place}", *loop(lambda: update(place, rng.choice([place, place, held])))]

        return loop(rng.choice([own_place, lambda: loop(own_place), outer_place]))

    def block(self, depth):
        rng, lines = self.rng, []
        inner = partial(self.block, depth - 1)
        for _ in range(rng.choice([1, 1, 2, 3])):
            kinds = [self.assignment] * 4 + [self.turns, self.planes, self.by_elements]
            kinds += [self.declaration, self.offset, self.scalar]
            kind = rng.choice(kinds + ["loop", "loop", "branch"] * (depth > 0))
            if kind == "loop":
                counter, trips = self.name("i"), rng.randint(2, 4)
                count = rng.choice([trips, trips, *(name for name, most in self.offsets.items() if most <= trips)])
                lines += self.nested(f"for {counter} in iron.range({count}):", inner, **{counter: trips - 1})
            elif kind == "branch":
                lines += self.nested(f"with iron.when({self.condition((), 0)}):", inner)
            else:
                lines += kind()
        return lines

    def epilogue(self):
        """Lets what was written to other buffers show in the output."""
        (shape, dtype), lines = self.buffers["y"], []
        for name, (sizes, other) in list(self.buffers.items())[3:]:
            count = min(prod(shape), prod(sizes))
            value, part = _cast(Term(f"{name}.reshape(-1)[:{count}]", other), dtype), f"y.reshape(-1)[:{count}]"
            lines.append(f"{part} = np.maximum({part}, {value})" if dtype in _FLOATS else f"{part} ^= {value}")
        return lines


def random_body(seed):
    author = _Author(seed)
    specs = tuple((shape, _TYPES[dtype]) for shape, dtype in author.buffers.values())
    layouts = tuple(author.layout(shape) for shape, _ in specs)
    shape, dtype = author.buffers.pop("y")
    first = f"y[...] = {author.typed(shape, author.rng.choice([0, 0, 1, 2]), dtype)}"
    author.buffers = {"y": (shape, dtype), **author.buffers}
    lines = [first, *author.block(0), *author.block(2), *author.epilogue()]
    return Body.of(lines, specs, layouts, seed)
