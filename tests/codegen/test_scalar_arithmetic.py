"""Scalar code for each operation, run by the definition of the IR, against NumPy to the bit."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import ERRORS, FLOATS, INTEGERS, arguments, error_in_ulps, sample

from iron.codegen.scalar import integers, routines
from iron.codegen.scalar.arithmetic import ScalarArithmetic, from_bits
from iron.codegen.scalar.elements import words_of
from iron.codegen.scalar.indices import IndexWriter, Variable
from iron.codegen.scalar.pairs import Pair
from iron.codegen.scalar.words import Word, WordWriter
from iron.codegen.terms import Span
from iron.codegen.vector import evaluate
from iron.codegen.vector.vectorise import TARGETS
from iron.device.tiles import NPU1, NPU2
from iron.ir import program as ir
from iron.ir.affine import Affine
from iron.ir.dtypes import BOOL, INT32, INT64, UINT32, is_float

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
ON_ALL = ("add", "subtract", "multiply", "minimum", "maximum", "negative", "absolute", *COMPARISONS)
ON_INTEGERS = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "floor_divide", "remainder")
SHIFTS = ("left_shift", "right_shift")
ALL_TYPES = (*INTEGERS, np.int64, *FLOATS, np.bool_)


@cache
def surroundings(generation):
    return evaluate.ProgramEnvironment(
        {name: routines.function_of(name, TARGETS[generation]) for name in routines.MAKERS}
    )


def function_of(write, dtypes):
    """A function of the IR, from one that takes a writer and an element of each type."""
    writer, parameters, elements = WordWriter(), [], []
    for dtype in map(np.dtype, dtypes):
        words = [Word(writer, writer.fresh()) for _ in range(2 if dtype == INT64 else 1)]
        parameters += [word.operand for word in words]
        elements.append(Pair(*words) if dtype == INT64 else from_bits(words[0], dtype))
    results = tuple(writer.value(word) for word in words_of(write(writer, *elements)))
    return ir.Function(0, tuple(parameters), None, writer.finish(results), False, results)


def compute(function, arrays, result, generation=NPU1):
    found = []
    for row in zip(*arrays, strict=True):
        words = [int(word) for x in row for word in np.frombuffer(x.tobytes().ljust(4, b"\0"), np.uint32)]
        results = evaluate.run(function, [], words, surroundings(generation))
        found.append(np.frombuffer(np.array(results, np.int32).tobytes(), result)[0])
    return np.array(found, result)


def applied(op, arrays, result, generation=NPU1):
    dtypes = [array.dtype for array in arrays]
    function = function_of(lambda w, *xs: ScalarArithmetic(w).apply(op, xs, dtypes[-1], np.dtype(result)), dtypes)
    return compute(function, arrays, result, generation)


def operands(dtype, count, seed):
    """For floats: any bits, near neighbours whose sums cancel, subnormal numbers, and the special values."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if not is_float(dtype):
        return sample(rng, count, dtype)
    bits = np.dtype(f"u{dtype.itemsize}")
    any_bits = rng.integers(0, np.iinfo(bits).max, count, bits)
    near = np.random.default_rng(0).integers(0, np.iinfo(bits).max, count, bits) ^ (
        any_bits & (np.iinfo(bits).max // 2 + 4)
    )
    special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1.5, 3e38, 2.0**-126], count).astype(dtype)
    kinds = [any_bits, near, any_bits >> 8, special.view(bits), rng.normal(size=count).astype(dtype).view(bits)]
    return np.choose(np.where(np.arange(count) % 4, rng.integers(0, 5, count), 1), kinds).astype(bits).view(dtype)


def assert_identical(found, expected, signed_zeros=True):
    if is_float(expected.dtype):
        found, expected = found.astype(np.float32), expected.astype(np.float32)
        if signed_zeros:
            np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [*INTEGERS, np.int64, *FLOATS])
def test_every_operation_gives_numpys_result(dtype):
    floats = dtype in FLOATS
    for op in (*ON_ALL, *(("divide", "rint", "copysign") if floats else ON_INTEGERS + SHIFTS)):
        function = getattr(np, op)
        count = 600 if floats and op in ("add", "subtract", "multiply", "divide") else 60
        arrays = [operands(dtype, count, seed) for seed in range(function.nin)]
        if op in SHIFTS:
            arrays[1][::2] = np.arange(len(arrays[1][::2])) * 5 % 70
        with np.errstate(all="ignore"):
            expected = function(*arrays)
            assert_identical(applied(op, arrays, expected.dtype), expected, op not in ("minimum", "maximum"))


@pytest.mark.parametrize("source", ALL_TYPES)
def test_every_cast_gives_numpys_result(source):
    for target in ALL_TYPES:
        x = operands(source, 100, 5)
        with np.errstate(all="ignore"):
            if source in FLOATS and np.dtype(target).kind in "iu":
                x = x[(x.astype(float) >= np.iinfo(target).min) & (x.astype(float) < np.iinfo(target).max)]
            assert_identical(applied("cast", [x], target), x.astype(target))


@pytest.mark.parametrize("generation", [NPU1, NPU2], ids=lambda generation: generation.name)
@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions_of_a_scalar_keep_their_bounds(dtype, generation):
    x = arguments(np.random.default_rng(0), dtype, 12)
    for name in ERRORS.keys() - {"divide"}:
        assert error_in_ulps(name, applied(name, [x], dtype, generation), x, x).max() <= ERRORS[name][dtype]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(1, 2**31 - 1) | st.integers(1, 300), st.integers(1, 31), st.booleans(), st.data())
def test_division_by_a_constant_is_exact_over_the_range_that_it_was_made_for(divisor, bits, signed, data):
    span = Span(-(2**bits) if signed else 0, 2**bits - 1)
    function = function_of(lambda _, x: Pair(*integers.divide(x.within(span), x.like(divisor), True)), [INT32])
    multiple = span.high // divisor * divisor
    for x in (*span, multiple, max(multiple - 1, 0), data.draw(st.integers(*span))):
        assert tuple(evaluate.run(function, [], [x])) == divmod(x, divisor)


VARIABLES = {"a": np.dtype(np.int16), "b": INT32, "c": UINT32}
numbers = st.sampled_from([1, 2, 3, 61, 100, 65536, 12345, 1103515245])
indices = st.recursive(
    st.sampled_from(list(VARIABLES)).map(Affine.of),
    lambda inner: st.one_of(
        st.builds(lambda x, y, n: x - y + n, inner, inner, numbers),
        st.builds(Affine.__mul__, inner, numbers | inner),
        st.builds(Affine.__floordiv__, inner, numbers),
        st.builds(Affine.__mod__, inner, numbers),
        st.builds(lambda x, y, op: x.apply(op, y), inner, inner, st.sampled_from(["min", "max"])),
    ),
    max_leaves=4,
)


def fits_64_bits(index):
    ranges = {name: (Affine(int(np.iinfo(t).min)), Affine(int(np.iinfo(t).max))) for name, t in VARIABLES.items()}
    return index.fits(ranges, 64)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(indices.filter(fits_64_bits))
def test_an_index_means_what_it_does_in_python(index):
    def write(writer, *elements):
        variables = {name: Variable(x, dtype) for (name, dtype), x in zip(VARIABLES.items(), elements, strict=True)}
        return integers.cast(*IndexWriter(writer, variables).exact(index), INT64)

    arrays = [sample(np.random.default_rng(n), 8, dtype) for n, dtype in enumerate(VARIABLES.values())]
    expected = [index.evaluate(dict(zip(VARIABLES, map(int, row), strict=True))) for row in zip(*arrays, strict=True)]
    assert compute(function_of(write, VARIABLES.values()), arrays, INT64).tolist() == expected


def test_ranges_keep_an_index_in_32_bits():
    def write(writer, i):
        return IndexWriter(writer, {"i": Variable(i, INT32, (0, 999))}).low_word((Affine.of("i") * 7 + 3) // 10 % 8)

    names = [step.name for step in function_of(write, [INT32]).body]
    assert names == ["multiply", "add", "multiply", "shift_right", "and"]


def test_a_bool_stays_0_or_1():
    a, b = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], BOOL)
    for op in ("bitwise_and", "bitwise_or", "bitwise_xor", "minimum", "maximum", *COMPARISONS):
        assert applied(op, [a, b], np.uint8).tolist() == getattr(np, op)(a, b).tolist()
    assert applied("invert", [a], np.uint8).tolist() == [1, 1, 0, 0]
