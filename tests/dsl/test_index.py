"""An index means what a Python int does, in the tracer, the checker and the simulator alike."""

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import I32, host, one_core, refused

import iron
from iron import Design, ObjectFifo, Parameter, core, runtime_sequence
from iron.ir.affine import Affine
from iron.ir.intervals import result_interval

X = np.arange(8, dtype=I32) * 10
BYTES = np.array([10, 60, 120, 250], np.uint8)
TABLE = np.arange(100, 161, dtype=I32)


def each_trip(function, trips=range(-4, 4)):
    """What a core makes of `function(i)`, in 64 bits."""

    def body(x, y):
        for i in iron.range(trips.start, trips.stop):
            y[i - trips.start] = iron.local((1,), np.int64, init=function(i)).view(I32)

    return one_core(body, X, (len(trips), 2)).view(np.int64).ravel().tolist()


@pytest.mark.parametrize(
    "text",
    [
        *(
            "abs(i)",
            "+i",
            "~i",
            "i ** 0",
            "i ** 5",
            "pow(i, 3, 5)",
            "2 ** (i + 4)",
            "(-3) ** (i + 4)",
            "(-1) ** abs(i)",
        ),
        *("divmod(i, 3)[1]", "divmod(50, i + 5)[0]", "i // -3", "i % -3", "12 % (i - 4)", "(i * i) // (i + 7)"),
        *("1 & i", "i & 12", "i & -4", "i & 5", "i | 6", "9 | i", "i ^ 3", "i ^ (i >> 1)", "i & (i - 1)"),
        *("i << 40", "i >> 1", "1 << (i + 44)", "1000 >> (i + 4)", "i << (i + 4)", "round(i)", "math.floor(i)"),
        *("(i * 1103515245 + 12345) // 65536 % 100", "i * 6364136223846793005 % 7", "(i * 2**33 + 5) ^ 77"),
        "sum(i * 1000003 // d for d in range(2, 40)) * 5000",
    ],
)
def test_operators_are_those_of_a_python_int(text):
    def function(i):
        return eval(text, {"i": i, "math": math})

    assert each_trip(function) == [function(i) for i in range(-4, 4)]


EXPRESSIONS = st.recursive(
    st.just("i") | st.sampled_from([1, 2, 3, 7, 12, -1, -8, 255, 65536, 2**31, -(2**33)]).map("({})".format),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "//", "%", "&", "|", "^", ">>"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["abs", "~", "-"]), inner)
    ),
    max_leaves=6,
)


@given(EXPRESSIONS)
def test_any_expression_is_exact_or_refused(text):
    def function(i):
        return eval(text, {"i": i})

    assume("i" in text)
    try:
        expected = [function(i) for i in range(-4, 4)]
    except (ZeroDivisionError, ValueError):
        with pytest.raises((iron.DesignError, ZeroDivisionError, ValueError)):
            each_trip(function)
        return
    try:
        assert each_trip(function) == expected
    except iron.DesignError as error:
        assert "64 bits" in error.message or "does not fit int64" in error.message


@given(
    st.sampled_from(["add", "subtract", "multiply", "floor_divide", "remainder", "left_shift", "right_shift"])
    | st.sampled_from(["bitwise_and", "bitwise_or", "bitwise_xor", "minimum", "maximum"]),
    st.lists(st.integers(-20, 20), min_size=4, max_size=4),
)
def test_intervals_hold_every_result(op, ends):
    a, b = tuple(sorted(ends[:2])), tuple(sorted(ends[2:]))
    if bounds := result_interval(op, a, b):
        with np.errstate(all="ignore"):
            results = getattr(np, op).outer(np.arange(a[0], a[1] + 1), np.arange(b[0], b[1] + 1))
        assert bounds[0] <= results.min() and results.max() <= bounds[1]


@given(st.integers(-5, 5), st.integers(-9, 9), st.integers(1, 4), st.integers(-3, 3), st.integers(-3, 3))
def test_bounds_of_a_quotient_and_its_own_variable_are_never_too_narrow(outer, offset, divisor, times, inner):
    p = Affine.of("p")
    index = p * outer + (p * inner + offset) // divisor * (times * divisor)
    low, high = index.bounds({"p": (Affine(-3), Affine(8))})
    assert all(low <= index.evaluate({"p": value}) <= high for value in range(-3, 9))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda i: i * 6364136223846793005 // 7 % 5, "64 bits"),  # here
        (lambda i: 12 // i, "0 cannot be a divisor"),  # here
        (lambda i: i // 0, "divides by zero"),  # here
        (lambda i: 1 << i, "-4 is not a shift"),  # here
        (lambda i: 3**i, "is not an exponent"),  # here
        (lambda i: i**-1, "negative power"),  # here
        (lambda i: i**i, "known while the design is built"),  # here
        (lambda i: [1, 2] * i, "with a list"),  # here
        (lambda i: i.bit_length(), "no attribute 'bit_length'"),  # here
        (lambda i: i[0], "no elements"),  # here
    ],
)
def test_what_python_would_not_do_or_a_core_cannot_is_refused(function, words):
    def body(x, y):
        y[:] = 0
        for i in iron.range(-4, 4):
            y[0] = function(i)  # here

    with refused(words):
        one_core(body, X)


def test_an_index_must_fit_the_tile_that_it_meets():
    def body(x, y):
        for i in iron.range(4):
            y[i] = iron.minimum(x[i], i * 100)  # here

    with refused("300 does not fit uint8", ".astype"):
        one_core(body, BYTES)


def test_an_index_that_fits_wherever_it_is_reached_is_accepted():
    def body(x, y):
        y[:] = 0
        for i in iron.range(4):
            with iron.when(i < 3):
                y[i] = iron.minimum(x[i], i * 100)

    assert one_core(body, BYTES).tolist() == [0, 60, 120, 0]


def test_a_parameter_without_bounds_is_checked_as_it_runs():
    with Design("limit") as design:
        xs, ys, limit = ObjectFifo("xs", (4,), np.uint8), ObjectFifo("ys", (4,), np.uint8), Parameter("limit", I32)

        @core
        def work():
            with xs.consume() as x, ys.produce() as y:
                y[:] = iron.minimum(x, limit - 1)  # here

        host(design, {xs: 1}, {ys: 1})
    program = iron.compile(design)
    assert program.run(xs=BYTES[None], limit=101)["ys"].tolist() == [[10, 60, 100, 100]]
    with refused("299 does not fit uint8", kind=iron.SimulationError):
        program.run(xs=BYTES[None], limit=300)


def test_a_numpy_integer_gives_its_type_to_an_index():
    def body(x, y):
        for i in iron.range(4):
            y[i * np.int64(1) : i * np.int64(1) + 1] = x[i] * (i * np.int32(20))

    assert one_core(body, BYTES, out_dtype=I32).tolist() == [0, 1200, 4800, 15000]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint32, np.int32])
@pytest.mark.parametrize("text", ["(v - 1) % 61", "(v + 1) % 61", "v * 77 // 5 % 61", "(v << 3) % 61", "-v & 31"])
def test_a_scalar_wraps_before_it_indexes(dtype, text):
    values = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)

    def body(x, y):
        for i in iron.range(4):
            y[i] = iron.constant(TABLE)[eval(text, {"v": x[i]})]

    assert one_core(body, values, out_dtype=I32).tolist() == TABLE[eval(text, {"v": values})].tolist()


@pytest.mark.parametrize(
    "text", ["x[k : k + 2]", "x[k - 1 : k + 1]", "x[k * 2 : (k + 1) * 2]", "x[(k - 5) % 4 : (k - 5) % 4 + 2]"]
)
def test_a_slice_from_a_scalar_has_a_known_length(text):
    values = np.array([2, 5, 7, 9, 11, 13, 15, 17], I32)

    def body(x, y):
        y[:] = eval(text, {"x": x, "k": x[0]})

    assert one_core(body, values, (2,)).tolist() == eval(text, {"x": values, "k": values[0]}).tolist()


def test_the_end_of_a_slice_must_not_wrap():
    def body(x, y):
        k = x[3]
        y[:] = iron.constant(np.zeros(300, np.uint8))[k : k + 8][:4]  # here

    with refused("258 does not fit uint8", kind=iron.SimulationError):
        one_core(body, BYTES)


def test_masks_remainders_and_positions_prove_an_index():
    with Design("proved") as design:
        xs, ys = ObjectFifo("xs", (8,), I32), ObjectFifo("ys", (1,), I32)

        @core
        def work():
            table = iron.constant(TABLE)
            with xs.consume() as x, ys.produce() as y:
                y[0] = table[x[1] & 31] + table[x.sum() % 61] + table[x.argmax()] + table[x[2].view(np.uint32) >> 27]

        host(design, {xs: 1}, {ys: 1})
    program = iron.compile(design)
    assert not program.unchecked
    assert program.run(xs=X[None])["ys"].item() == TABLE[[10, 280 % 61, 7, 0]].sum()


def test_the_checker_counts_the_trips_that_python_would_keep():
    def keep(i):
        return i * 6364136223846793005 % 7 == 0

    with Design("sample") as design:
        xs, ys = ObjectFifo("xs", (4,), I32), ObjectFifo("ys", (4,), I32)

        @core
        def work():
            for i in iron.range(16):
                with xs.consume() as x, iron.when(keep(i)), ys.produce() as y:
                    y[:] = x

        host(design, {xs: 16}, {ys: sum(map(keep, range(16)))})
    values, program = np.arange(64, dtype=I32).reshape(16, 4), iron.compile(design)
    assert not program.unchecked
    assert program.run(xs=values)["ys"].tolist() == [row for i, row in enumerate(values.tolist()) if keep(i)]


@pytest.mark.parametrize(
    ("bounds", "width"),
    [
        (lambda p: (p, 16, 2), 1),
        (lambda p: (p + 7, -1, -3), 1),
        (lambda p: (2 * p, 16, 4), 2),
        (lambda p: (p, 9, 5), 8),
    ],
)
def test_a_loop_from_a_parameter_with_a_step_is_in_range(bounds, width):
    with Design("tail") as design:
        first, rows = Parameter("first", I32, bounds=(0, 8)), ObjectFifo("rows", (4,), I32)
        a, b = design.input("a", (16, 4), I32), design.output("b", (16, 4), I32)
        with runtime_sequence():
            for i in iron.range(*bounds(first)):
                rows.fill(a[i : i + width])
                rows.drain(b[i : i + width])
    program = iron.compile(design)
    for value in (0, 3, 8):
        copied = program.run(a=np.ones((16, 4), I32), first=value)["b"][:, 0]
        assert set(np.flatnonzero(copied)) == {i + k for i in range(*bounds(value)) for k in range(width)}


def test_a_sequence_has_the_operators_that_stay_symbolic():
    def row(i):
        return abs(3 - (i ^ 1)) + (i & 2) + (~i + 4) ** 1

    with Design("rows") as design:
        rows, a = ObjectFifo("rows", (2,), I32), design.input("a", (8, 2), I32)
        with runtime_sequence():
            for i in iron.range(4):
                rows.fill(a[row(i)])
                with refused("only a core can"):
                    a[6 // (i + 1)]  # here
            rows.drain(design.output("b", (4, 2), I32))
    values = np.arange(16, dtype=I32).reshape(8, 2)
    assert iron.compile(design).run(a=values)["b"].tolist() == values[[row(i) for i in range(4)]].tolist()
