"""One-core designs around a function of tiles, random ones among them, and what NumPy makes of a statement."""

import random
from functools import partial

import numpy as np

import iron
from iron import Design, ObjectFifo, bfloat16, core, runtime_sequence
from iron.ir import arithmetic, pattern
from iron.ir.dtypes import is_float
from iron.ir.kernel import Apply, Load, MatMul, Reduce, Scalar, map_loads

INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32)
FLOATS = (bfloat16, np.float32)
DEVICES = ("npu1", "npu2")


def design_of(body, output, *inputs, device="npu2", objects=1, stack=None, layouts=(None,) * 3):
    """`body(y, *xs)` on each of some objects. The output and at most two inputs are (shape, dtype)."""
    with Design("kernel", device=device) as design:
        sources = [ObjectFifo(f"in{n}", *spec, layout=layouts[n + 1]) for n, spec in enumerate(inputs)]
        sink = ObjectFifo("out", *output, layout=layouts[0])

        @core(stack=stack)
        def compute():
            for _ in iron.range(objects):
                xs = [source.acquire(1)[0] for source in sources]
                with sink.produce() as y:
                    body(y, *xs)
                for source in sources:
                    source.release(1)

        tensors = [design.input(f"x{n}", (objects, *shape), dtype) for n, (shape, dtype) in enumerate(inputs)]
        result = design.output("y", (objects, *output[0]), output[1])
        with runtime_sequence():
            for source, tensor in zip(sources, tensors, strict=True):
                source.fill(tensor)
            sink.drain(result)
    return design


def scalar_statements(design):
    return [line for line in iron.compile(design).explain().splitlines() if "not vectorised" in line]


def assigning(function):
    def body(y, *xs):
        y[...] = function(*xs)

    return body


def sample(rng, shape, dtype, specials=True):
    """Integers of every size. Floats whose sums need no rounding, since adders differ there."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if is_float(dtype):
        values = rng.integers(-255, 256, shape) / 16
        odd = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], shape)
        return np.where(specials & (rng.random(shape) < 0.1), odd, values).astype(dtype)
    info = np.iinfo(dtype)
    values = rng.integers(info.min, info.max, shape, dtype, endpoint=True) >> rng.integers(0, info.bits, shape, dtype)
    extremes = rng.choice(np.array([info.min, info.max, 0, 1], dtype), shape)
    return np.where(rng.random(shape) < 0.15, extremes, values)


def assert_same(actual, expected):
    """Bit for bit, but for the sign of zero and the payload of NaN."""
    assert actual.dtype == expected.dtype
    kind = np.float32 if is_float(actual.dtype) else actual.dtype
    np.testing.assert_array_equal(actual.astype(kind), expected.astype(kind))


# Random statements.


def _integer_step(rng, x, y):
    bits, narrow = 8 * np.dtype(x.dtype).itemsize, rng.choice(INTEGERS)
    count, number = rng.randrange(bits), rng.choice([1, 2, 3, 7, 10, 64, 127])
    return rng.choice([
        lambda: x + y, lambda: x - y, lambda: x * y, lambda: x * number, lambda: x & y, lambda: x | y, lambda: x ^ y,
        lambda: ~x, lambda: -x, lambda: abs(x), lambda: iron.minimum(x, y), lambda: iron.maximum(x, number),
        lambda: x >> count, lambda: x << count, lambda: x >> (y & 63), lambda: x << y, lambda: x // number,
        lambda: x % number, lambda: x // y, lambda: iron.round_shift(x, count), lambda: iron.saturate(x, narrow),
        lambda: iron.saturate(iron.round_shift(x, count), narrow), lambda: (x >> count).astype(narrow),
        lambda: x.astype(narrow), lambda: x.astype(np.int64), lambda: x.astype(np.int32) * y.astype(np.int32) + x,
        lambda: x >> (y[(0,) * y.ndim] & 63), lambda: x << (y[(0,) * y.ndim] & 63), lambda: x * y[(0,) * y.ndim],
        lambda: (x & 127).astype(rng.choice(FLOATS)), lambda: (x.astype(np.float32).view(np.int32)),
    ])()  # fmt: skip


def _float_step(rng, x, y):
    """Only what the device computes exactly."""
    short, finite = partial(iron.Tile.astype, dtype=bfloat16), lambda: iron.where(abs(x) < 100, x, 1)
    return rng.choice([
        lambda: short(x) + short(y), lambda: short(x) - short(y), lambda: x * y, lambda: x * 0.3, lambda: -x,
        lambda: x * 2.0 ** rng.choice([-3, 0, 125]), lambda: x / 8,
        lambda: abs(x), lambda: iron.minimum(x, y), lambda: iron.maximum(x, y), lambda: iron.maximum(x, 0),
        lambda: iron.rint(x), lambda: x.astype(rng.choice(FLOATS)), lambda: x * y[(0,) * y.ndim],
        lambda: finite().astype(rng.choice([np.int8, np.int16, np.int32])),
        lambda: iron.saturate(finite() * 9, np.int8),
        lambda: (finite().astype(np.float32) * 1234567.8).astype(np.int32),
        lambda: x.astype(np.float32).astype(bfloat16, rounding="floor"),
    ])()  # fmt: skip


def _step(rng, x, y):
    if is_float(np.dtype(x.dtype)) != is_float(np.dtype(y.dtype)):
        y = (iron.where(y > 3, 5, -2)).astype(x.dtype)
    y = y.astype(x.dtype)
    if rng.random() < 0.2:
        tests = [getattr(np, rng.choice(arithmetic.COMPARISONS))(x, other) for other in (y, 1)]
        condition = rng.choice([lambda a, b: a, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.less, np.equal])(
            *tests
        )
        return iron.where(condition, x, y) if rng.random() < 0.7 else (~condition).astype(np.int16)
    return (_float_step if is_float(np.dtype(x.dtype)) else _integer_step)(rng, x, y)


def _window(rng, x, rows, columns, shift):
    """Some view of the given shape. `shift` is a loop variable from 0 to 2."""
    height, width = x.shape
    top, step = rng.randint(0, height - rows), rng.choice([1, 1, 1, 1, 2, 3, 4, 5, 6, 8])
    step = step if columns * step + 2 <= width else 1
    left = rng.choice([0, rng.randint(0, width - columns * step - 2), shift])
    if rng.random() < 0.15 and max(rows, columns) <= min(height, width):
        return x[:columns, :rows].T
    view = x[top : top + rows, left : left + columns * step][:, ::step]
    return rng.choice([view, view, view, view, view[:1], view[:, :1], view[::-1], view[:, ::-1]]).broadcast_to(
        (rows, columns)
    )


def random_design(seed, device="npu2", objects=1):
    """A chain of operations between windows, perhaps with a reduction. Returns it with its inputs."""
    rng = random.Random(seed)
    rows, columns = rng.choice([1, 1, 2, 3, 8]), rng.choice([4, 8, 16, 32, 64, 96, rng.randint(1, 150)])
    whole = columns % 4 == 0 and rng.random() < 0.4
    widths = [columns if whole else (columns * rng.choice([1, 1, 2, 4]) + rng.choice([5, 35])) // 4 * 4 for _ in "yab"]
    specs = [((rows + 1 - whole, width), rng.choice(INTEGERS + FLOATS)) for width in widths]
    fold = rng.choice([None] * 4 + ["sum", "max", "min", "any"])

    def body(y, *xs):
        y[...] = 1
        for shift in iron.range(3):
            rng = random.Random(~seed)
            value, other = xs if whole else (_window(rng, x, rows, columns, shift) for x in xs)
            for _ in range(rng.randint(0, 4)):
                value = _step(rng, value, other)
            if fold and is_float(np.dtype(value.dtype)):
                value = iron.rint(iron.clip(value, -99, 99))
            if fold:
                value = getattr(value, fold)(rng.choice([None, 0, 1]), keepdims=True)
            if is_float(np.dtype(value.dtype)) and not is_float(np.dtype(y.dtype)):
                value = iron.where(abs(value) < 100, abs(value), 0)
            left = 0 if whole else rng.choice([0, 1, shift])
            y[:rows, left : left + columns] = value

    data = np.random.default_rng(seed)
    inputs = {f"x{n}": sample(data, (objects, *shape), dtype) for n, (shape, dtype) in enumerate(specs[1:])}
    return design_of(body, *specs, device=device, objects=objects), inputs


def random_interleaving(seed, device="npu2", objects=1):
    """Phases of one tile go to phases of another, spelled in one of the ways that users have."""
    rng = random.Random(seed)
    rows, columns = rng.choice([1, 1, 3]), rng.choice([3, 8, 32, 64, 96, rng.randint(4, 100)])
    apart, together = rng.choice([1, 2, 3, 3, 4, 5, 6, 8]), rng.choice([1, 2, 2, 3, 3, 4, 6])
    margins = [rng.choice([0, 0, 4, 32]) for _ in "yx"]
    types = [rng.choice(INTEGERS + FLOATS)] * 2 if rng.random() < 0.5 else rng.choices(INTEGERS, k=2)
    widths = [-(-columns * n // 4) * 4 + margin for n, margin in zip((together, apart), margins, strict=True)]
    specs = [((rows, width), dtype) for width, dtype in zip(widths, types, strict=True)]

    def body(y, x):
        y[...] = 1
        for shift in iron.range(3):
            rng = random.Random(~seed)

            def start(margin):
                return rng.choice([0, rng.randint(0, margin), shift]) if margin else 0

            def phases(tile, count, first):
                return tile[:, first : first + columns * count].reshape(rows, columns, count)

            source = phases(x, apart, start(margins[1]))
            target = phases(y, together, start(margins[0]))[:, :: rng.choice([1, 1, 1, -1])]
            later = phases(x, apart, rng.randint(0, margins[1]))
            parts = [source[:, :: rng.choice([1, 1, -1]), rng.randrange(apart)] for _ in range(together)]
            parts = [rng.choice([part, iron.maximum(part, later[..., 0])]) for part in parts]
            match rng.choice(["slices", "some", "stack", "planes", "rows", "fold", "flip"]):
                case "slices":
                    for turn in rng.sample(range(together), together):
                        target[..., turn] = parts[turn]
                case "some":
                    target[..., rng.randrange(together)] = parts[0]
                case "stack":
                    target[...] = iron.stack(parts, -1)
                case "planes":
                    planes = iron.local((together, rows, columns), y.dtype)
                    planes[...] = source[..., : together if together <= apart else 1].transpose(2, 0, 1)
                    target[...] = planes.transpose(1, 2, 0)
                case "rows":
                    planes = iron.local((together, rows, columns), y.dtype)
                    for turn in rng.sample(range(together), together):
                        planes[turn] = parts[turn]
                    target[...] = planes.transpose(1, 2, 0)
                case "fold":
                    target[..., 0] = rng.choice([source.max, source.min])(-1)
                case "flip":
                    target[..., ::-1] = iron.stack(parts, -1)

    inputs = {"x0": sample(np.random.default_rng(seed), (objects, *specs[1][0]), types[1])}
    return design_of(body, *specs, device=device, objects=objects), inputs


def random_rearrangement(seed, device="npu2", objects=1):
    """A look-up, a transpose, a view of another width, or a loop that computes with its variables."""
    rng = random.Random(seed)
    kind = ["look-up", "transpose", "view", "loop"][seed // 2 % 4]
    rows, columns = rng.choice([1, 4, 16, rng.randint(2, 24)]), 4 * rng.choice([2, 8, 16, rng.randint(1, 20)])
    source, result = rng.choice(INTEGERS), rng.choice(INTEGERS + FLOATS)
    entries = sample(np.random.default_rng(seed), rng.choice([7, 16, 100, 256]), result)

    def look_up(y, x, rng):
        table = rng.choice([iron.constant(entries), iron.constant(entries)[::-1], iron.constant(entries).copy()])
        y[...] = table[iron.clip(x, 0, min(len(entries) - 1, 127))]

    def transpose(y, x, rng):
        turned = iron.local((columns, rows), source)
        turned[...] = x.T + rng.choice([0, x[0][:, None]])
        y[...] = turned.T

    def view(y, x, rng):
        other = x.view(rng.choice([iron.int4, iron.uint4, *INTEGERS])).astype(rng.choice([np.int16, np.int32]))
        width = min(other.shape[1], columns)
        y[...] = 1
        y[:, :width] = other[:, -width:]

    def loop(y, x, rng):
        scale, step = rng.choice([1, 3, -5, 70_000]), rng.choice([1, 3, 8])
        formula = rng.choice([
            lambda i, j: scale * i + j, lambda i, j: (i * j + 7) % step, lambda i, j: j // step - i,
            lambda i, j: iron.minimum(i, j) * scale, lambda i, j: (j * 1103515245 + i) // 65536 % 128,
        ])  # fmt: skip
        for i in iron.range(rows):
            for j in iron.range(columns):
                y[i, j] = (x[i, j].astype(np.int16) + formula(i, j).astype(np.int32)).astype(np.int16)

    def body(y, x):
        {"look-up": look_up, "transpose": transpose, "view": view, "loop": loop}[kind](y, x, random.Random(~seed))

    inputs = {"x0": sample(np.random.default_rng(seed), (objects, rows, columns), source)}
    specs = ((rows, columns), result), ((rows, columns), source)
    return design_of(body, *specs, device=device, objects=objects), inputs


# A statement in NumPy, on flat buffers in storage order.


def positions(ref, buffer, scalars):
    logical = pattern.addresses(ref.dims, int(ref.offset.evaluate(scalars))).reshape(ref.shape)
    return pattern.addresses(buffer.layout.logical_order(buffer.shape))[logical] if buffer.layout else logical


def value_of(expr, buffers, memory, scalars):
    def value(x):
        return value_of(x, buffers, memory, scalars)

    match expr:
        case Load(ref):
            return memory[ref.buffer][positions(ref, buffers[ref.buffer], scalars)]
        case Apply("look_up", (Load(ref), index)):
            table = buffers[ref.buffer]
            return memory[ref.buffer][: table.size].reshape(table.shape)[:, 0].ravel()[value(index)]
        case Apply(op, args, dtype):
            return arithmetic.function_of(op, dtype)(*map(value, args))
        case Reduce(op, arg, shape, axes, dtype):
            return getattr(np, op).reduce(np.broadcast_to(value(arg), shape), axes, dtype)
        case MatMul(a, b, acc):
            total = value(a).astype(expr.wide) @ value(b).astype(expr.wide)
            total = total + value(acc).astype(expr.wide) if acc else total
            return arithmetic.evaluate(map_loads(expr.result, lambda load: Scalar("sums", load.dtype)), {"sums": total})
    return arithmetic.evaluate(expr, scalars)


# The functions that are not exact.

ERRORS = {
    "exp": {bfloat16: 0.7, np.float32: 3},
    "log": {bfloat16: 0.6, np.float32: 3},
    "tanh": {bfloat16: 0.7, np.float32: 5},
    "sqrt": {bfloat16: 0.51, np.float32: 1},
    "rsqrt": {bfloat16: 0.51, np.float32: 2.5},
    "divide": {bfloat16: 0.51, np.float32: 1},
}
"""The most that each is from the true value, in units in the last place. docs/kernels.md states these."""
ACTIVATION_ERRORS = {"sigmoid": 0.7, "silu": 0.7, "gelu": 0.8}
"""The same in bfloat16."""


def _gated(x, inner):
    return np.where(x == -np.inf, 0, x / (1 + np.exp(-inner)))


_TRUE = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: _gated(x, x),
    "gelu": lambda x: _gated(x, 2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)),
    "softmax": lambda x: (powers := np.exp(x - x.max(-1, keepdims=True))) / powers.sum(-1, keepdims=True),
}


_OF_TWO = {"divide": np.divide, "swiglu": lambda x, up: _gated(x, x) * up}


def arguments(rng, dtype, count):
    """Any normal numbers, the ranges where functions bend, and the special values."""
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1, 4, 3.4028235e38, 2.0**-126, 88.5, -87.3]
    kinds = [rng.integers(0, 1 << 32, count, np.uint32).view(np.float32), rng.choice(special, count)]
    kinds += [rng.uniform(low, high, count) for low, high in ((-90, 90), (0, 2), (-0.6, 0.6))]
    with np.errstate(all="ignore"):
        return without_subnormals(np.choose(rng.choice(5, count, p=[0.3, 0.1, 0.2, 0.2, 0.2]), kinds).astype(dtype))


def without_subnormals(x):
    with np.errstate(all="ignore"):
        size = abs(x.astype(np.float32))
        return np.where((size > 0) & (size < 2.0**-126), np.zeros_like(x), x)


def error_in_ulps(name, result, a, b):
    """Against float64. A subnormal result may be zero."""
    with np.errstate(all="ignore"):
        a, b, found = (x.astype(np.float64) for x in (a, b, result))
        true = _OF_TWO[name](a, b) if name in _OF_TWO else (_TRUE.get(name) or getattr(np, name))(a)
        rounded = true.astype(result.dtype).astype(np.float64)
        ulp = np.ldexp(1.0, np.maximum(np.frexp(true)[1], -125) - (8 if result.dtype == bfloat16 else 24))
        special = np.isinf(found) & (found == rounded) | np.isnan(found) & np.isnan(true)
        right = special | (found == 0) & (abs(true) < 2.0**-126)
        return np.where(right, 0, np.nan_to_num(abs(found - true) / ulp, nan=np.inf))
