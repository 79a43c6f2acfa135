"""Reversing, interleaving and taking apart, mostly from zip, unzip, window and select.

A run of elements is a list of registers here. An odd number of phases rests on one fact. Among n * 2**k elements, a
perfect shuffle takes position p to 2 * p modulo the last position, so k of them take n * j + c to c * 2**k + j.
"""

from collections.abc import Callable, Sequence

from iron.codegen.vector.builder import Builder
from iron.ir.dtypes import INT32
from iron.ir.program import CHUNK, REGISTER, Op, Value
from iron.ir.whole_numbers import divided_up

_LEAST_WOVEN = 8
"""With so many lanes of each phase, half of all the elements are whole words, which one select can keep apart."""


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def from_byte(builder: Builder, run: Sequence[Value], start: int) -> Value:
    """A register with the bytes of a run from `start` on. What lies beyond the run is undefined."""
    first, skew = divmod(start, REGISTER)
    return builder.window(run[first], run[min(first + 1, len(run) - 1)], skew)


def as_vector(builder: Builder, run: Sequence[Value], lanes: int) -> Value:
    """The first lanes of a run. Those beyond its end are undefined."""
    missing = lanes // run[0].lanes - len(run)
    return builder.assemble([*run, *[run[-1]] * missing], lanes)


def resized(builder: Builder, x: Value, lanes: int) -> Value:
    """The first lanes, or all of them with undefined ones after."""
    while x.lanes < lanes:
        x = builder.pad(x)
    return builder.part(x, 0, lanes)


def transpose(builder: Builder, rows: Sequence[Value]) -> list[Value]:
    """The columns of a square whose rows are chunks. Rows that are missing at the end are undefined."""
    side = rows[0].lanes
    rows = [*rows, *[rows[-1]] * (side - len(rows))]
    # The first round zips chunks, so they need not be side by side.
    run = [
        builder.op("zip", a.dtype, 2 * side, builder.pad(a), builder.pad(b), 0)
        for a, b in zip(rows[: side // 2], rows[side // 2 :], strict=True)
    ]
    for _ in range(side.bit_length() - 2):
        run = _zipped(builder, list(zip(run[: side // 4], run[side // 4 :], strict=True)), side * CHUNK)
    return [chunk for register in run for chunk in builder.pieces(register, side)]


def reverse(builder: Builder, x: Value, count: int, flips: bool) -> Value:
    """The first `count` lanes, last one first. `flips` says whether the core has a shuffle for that."""
    size = x.dtype.itemsize
    if flips:
        run = [_flipped(builder, register) for register in builder.registers(x)[: divided_up(count * size, REGISTER)]]
        run, nbytes = run[::-1], len(run) * REGISTER
    else:
        nbytes = _power_of_two_from(count) * size
        run = _reversed_by_zips(builder, builder.registers(x), nbytes)
    starts = range(nbytes - count * size, nbytes, REGISTER)
    return as_vector(builder, [from_byte(builder, run, at) for at in starts], x.lanes)


def _flipped(builder: Builder, register: Value) -> Value:
    words = builder.view(register, INT32)
    flipped = builder.view(builder.op("flip", INT32, words.lanes, words), register.dtype)
    return flipped if flipped.lanes == words.lanes else builder.op("flip", flipped.dtype, flipped.lanes, flipped)


def _reversed_by_zips(builder: Builder, run: list[Value], nbytes: int) -> list[Value]:
    """Zipping the upper half with the lower inverts the top bit of each lane's number and rotates it to the bottom."""
    half, lanes = nbytes // 2, nbytes // run[0].dtype.itemsize
    for _ in range(lanes.bit_length() - 1):
        starts = range(0, half, REGISTER)
        pairs = [(from_byte(builder, run, half + at), from_byte(builder, run, at)) for at in starts]
        run = _zipped(builder, pairs, nbytes)
    return run


def _zipped(builder: Builder, pairs: Sequence[tuple[Value, Value]], nbytes: int) -> list[Value]:
    run = []
    for a, b in pairs:
        if sources := _unzipped(builder, a, b):
            run += sources
        else:
            run += [builder.op("zip", a.dtype, a.lanes, a, b, half) for half in (0, 1)]
    return run[: divided_up(nbytes, REGISTER)]


def _unzipped(builder: Builder, even: Value, odd: Value) -> list[Value]:
    """The two registers of which these are the even and the odd lanes, if they are known to be."""
    match builder.definition(even), builder.definition(odd):
        case Op(_, "unzip", (Value() as a, Value() as b, 0)), Op(_, "unzip", args) if args == (a, b, 1):
            return [builder.view(a, even.dtype), builder.view(b, even.dtype)]
    return []


def take_apart(builder: Builder, source: Callable[[int], Value], count: int, phases: int, n: int) -> list[Value]:
    """The nth register of each of `x[0::phases]`, `x[1::phases]` and so on.

    `source` gives the registers of x, which has `count` elements. It is asked only for those that hold some.
    """
    if phases == 1:
        return [source(n)]
    lanes = source(0).lanes
    if phases % 2:
        left = count - n * phases * lanes
        run = [source(n * phases + i) for i in range(min(phases, divided_up(left, lanes)))]
        return _odd_phases(builder, run, phases, min(lanes, _power_of_two_from(divided_up(left, phases))))
    lows = take_apart(builder, source, count, phases // 2, 2 * n)
    has_more = (2 * n + 1) * (phases // 2) * lanes < count
    highs = take_apart(builder, source, count, phases // 2, 2 * n + 1) if has_more else lows
    pairs = zip(lows, highs, strict=True)
    # Both results of a pair are made at once, so that its registers come free. Unused ones are dead code.
    both = [[builder.op("unzip", a.dtype, a.lanes, a, b, odd) for odd in (0, 1)] for a, b in pairs]
    return [results[odd] for odd in (0, 1) for results in both]


def _odd_phases(builder: Builder, run: list[Value], phases: int, lanes: int) -> list[Value]:
    each = lanes * run[0].dtype.itemsize
    half = phases * each // 2
    run += run[-1:] * (divided_up(phases * each, REGISTER) - len(run))
    for _ in range(lanes.bit_length() - 1):
        pairs = [(run[at // REGISTER], from_byte(builder, run, half + at)) for at in range(0, half, REGISTER)]
        run = _zipped(builder, pairs, 2 * half)
    if each == CHUNK:
        return [builder.pad(chunk) for register in run for chunk in builder.pieces(register, lanes)][:phases]
    return [from_byte(builder, run, phase * each) for phase in range(phases)]


def interleave(builder: Builder, parts: Sequence[Value], count: int) -> list[Value]:
    """The registers of a run that has the first lane of each part, then the second, and so on up to `count`."""
    size = parts[0].dtype.itemsize
    nbytes, registers = count * size, zip(*map(builder.registers, parts), strict=True)
    run = []
    for at, group in zip(range(0, nbytes, REGISTER), registers, strict=False):
        run += _interleaved(builder, group, min(nbytes - at, REGISTER) // size)
    return run


def _interleaved(builder: Builder, parts: Sequence[Value], count: int) -> list[Value]:
    size = parts[0].dtype.itemsize
    if len(parts) == 1:
        return list(parts)
    if len(parts) % 2 == 0:
        evens, odds = (_interleaved(builder, parts[first::2], count) for first in (0, 1))
        return _zipped(builder, list(zip(evens, odds, strict=True)), len(parts) * count * size)
    lanes = max(_power_of_two_from(count), _LEAST_WOVEN)
    run, each = [parts[0]], lanes * size
    for n, part in enumerate(parts[1:], 1):
        run = _followed_by(builder, run, n * each, [part], each)
    half = len(parts) * each // 2
    for _ in range(lanes.bit_length() - 1):
        pairs = list(zip(run[::2], [*run[1::2], run[-1]], strict=False))
        evens, odds = ([builder.op("unzip", a.dtype, a.lanes, a, b, odd) for a, b in pairs] for odd in (0, 1))
        run = _followed_by(builder, evens, half, odds, half)
    return run[: divided_up(len(parts) * count * size, REGISTER)]


def _followed_by(builder: Builder, first: list[Value], nbytes: int, second: list[Value], more: int) -> list[Value]:
    """One run of `nbytes`, which are whole words, and then another of `more`."""
    if not (used := nbytes % REGISTER):
        return first + second
    turned = [
        builder.window(a, b, REGISTER - used) for a, b in zip([second[0], *second], [*second, second[-1]], strict=True)
    ]
    words = [builder.view(register, INT32) for register in (first[-1], turned[0])]
    seam = builder.op("select", INT32, words[0].lanes, (1 << used // INT32.itemsize) - 1, *words)
    run = [*first[:-1], builder.view(seam, first[0].dtype), *turned[1:]]
    return run[: divided_up(nbytes + more, REGISTER)]
