"""Every codec gives back what it was given, and every rewrite of a pattern keeps its addresses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iron.device.descriptor import LIMITS, Descriptor, Iteration
from iron.device.registers import BANKS, BD, registers_of
from iron.device.tiles import CORE, DEVICES, MEM, NPU2, SHIM
from iron.formats import txn
from iron.ir import pattern
from iron.ir.affine import Affine
from iron.ir.folding import fold
from iron.ir.layout import Tiled
from iron.ir.runs import Cursor, Run

KINDS = st.sampled_from([SHIM, MEM, CORE])
WORDS, BYTES = st.integers(0, 2**32 - 1), st.integers(0, 255)
DIMS = st.lists(st.tuples(st.integers(1, 5), st.sampled_from([0, 1, 1, 2, 3, 4, 6, 8, 12, -1, -4])), max_size=4).map(
    tuple
)
OPS = st.one_of(
    st.builds(txn.Write, WORDS, WORDS),
    st.builds(txn.BlockWrite, WORDS, st.lists(WORDS, max_size=20).map(tuple)),
    st.builds(txn.MaskWrite, WORDS, WORDS, WORDS),
    st.builds(txn.MaskPoll, WORDS, WORDS, WORDS),
    st.builds(txn.Sync, *[BYTES] * 6),
    st.builds(txn.AddressPatch, WORDS, WORDS, WORDS),
    st.builds(txn.LoadPdi, BYTES),
    st.builds(txn.CreateScratchpad, WORDS),
    st.builds(txn.UpdateFromScratchpad, WORDS, BYTES, BYTES, WORDS),
)


@pytest.mark.parametrize("kind", [SHIM, MEM, CORE], ids=lambda kind: kind.name)
def test_no_fields_or_registers_overlap(kind):
    for bank in BANKS[kind].values():
        masks = [field.mask << 32 * field.word for field in bank.layout.fields.values()]
        assert sum(masks) == np.bitwise_or.reduce(np.array(masks, object))
    assert len(registers_of(kind)) == sum(bank.size * bank.layout.words for bank in BANKS[kind].values())


@given(KINDS, st.data())
def test_fields_round_trip_and_never_mask(kind, data):
    fields = BD[kind].fields
    values = {name: data.draw(st.integers(field.smallest, field.largest)) for name, field in fields.items()}
    assert BD[kind].unpack(BD[kind].pack(values)) == values
    field = data.draw(st.sampled_from(list(fields.values())))
    for value in (field.smallest - 1, field.largest + 1):
        with pytest.raises(OverflowError):
            field.encode(value)


@given(KINDS, st.data())
def test_descriptors_round_trip(kind, data):
    limits = LIMITS[kind]
    dims = tuple(data.draw(st.lists(st.tuples(st.integers(1, 9), st.integers(1, limits.step)), max_size=limits.dims)))
    locks = st.none() | st.tuples(st.integers(0, 15), st.integers(-64, 63).filter(bool))
    descriptor = Descriptor(
        address=data.draw(st.integers(0, 2**46 - 1 if kind is SHIM else 2**14 - 1)),
        length=pattern.count(dims) if dims else 77,
        dims=dims,
        iteration=Iteration(data.draw(st.integers(1, 64)), data.draw(st.integers(1, limits.step)), 0),
        next=data.draw(st.none() | st.integers(0, kind.bds - 1)),
        acquire=data.draw(locks),
        release=data.draw(locks),
        packet=data.draw(st.none() | st.tuples(st.integers(0, 31), st.integers(0, 7))),
    )
    decoded = Descriptor.decode(kind, descriptor.encode(kind, NPU2))
    assert pattern.normalise(decoded.dims) == pattern.normalise(dims or [(77, 1)])
    assert all(getattr(decoded, name) == getattr(descriptor, name) for name in descriptor.__slots__ if name != "dims")


@given(st.lists(OPS, max_size=10), st.sampled_from(list(DEVICES.values())), st.data())
def test_streams_round_trip_and_a_cut_one_is_refused(ops, device, data):
    encoded = txn.encode(device, ops)
    stream = txn.decode(encoded)
    assert (stream.ops, stream.columns, stream.generation) == (tuple(ops), device.columns, device.generation.code)
    with pytest.raises(txn.FormatError, match="cut off"):
        txn.decode(encoded[: data.draw(st.integers(0, len(encoded) - 1))])


def test_dirty_padding_and_the_compact_version_are_read():
    dirty = np.frombuffer(txn.encode(DEVICES["npu1"], [txn.Write(8, 9)]), np.uint32).copy()
    dirty[[4, 5, 7]] |= 0xABCDEF00
    compact = np.array([0x06030001, 0x101, 2, 44, 0, 8, 9, 1, 16, 16, 5], np.uint32)
    assert txn.decode(dirty.tobytes()).ops == (txn.Write(8, 9),)
    assert txn.decode(compact.tobytes()).ops == (txn.Write(8, 9), txn.BlockWrite(16, (5,)))


def addresses(runs):
    return [address for run in runs for address in pattern.addresses(run.dims, run.offset).tolist()]


@given(DIMS, st.data())
def test_pattern_rewrites_keep_the_addresses(dims, data):
    expected = pattern.addresses(dims).tolist()
    assert pattern.addresses(pattern.normalise(dims)).tolist() == expected
    assert pattern.is_injective(dims) == (len(set(expected)) == len(expected))
    start = data.draw(st.integers(0, len(expected) - 1))
    length = data.draw(st.integers(1, len(expected) - start))
    assert addresses(Run(0, *piece) for piece in pattern.cut(dims, start, length)) == expected[start : start + length]
    shape = data.draw(st.permutations([size for size, _ in dims]))
    if (strides := pattern.reshape(dims, shape)) is not None:
        assert pattern.addresses(tuple(zip(shape, strides, strict=True))).tolist() == expected
    if (words := pattern.in_words(dims, 2)) is not None:
        assert (2 * pattern.addresses(words)[:, None] + [0, 1]).ravel().tolist() == expected


@given(DIMS, DIMS, st.integers(-30, 30))
def test_overlap_is_exact(first, second, distance):
    shared = set(pattern.addresses(first)) & set(pattern.addresses(second, distance))
    assert pattern.overlaps(first, second, distance) == bool(shared)


@given(st.lists(st.tuples(DIMS, st.integers(0, 8), DIMS), min_size=1, max_size=3), st.integers(1, 7))
def test_folding_and_cutting_keep_the_addresses(nests, piece):
    runs = [
        Run(0, int(at), pattern.normalise(inner))
        for outer, start, inner in nests
        for at in pattern.addresses(outer, start)
    ]
    assert addresses(fold(runs)) == addresses(runs)
    cursor, total = Cursor(runs), len(addresses(runs))
    assert addresses(
        run for done in range(0, total, piece) for run in cursor.take(min(piece, total - done))
    ) == addresses(runs)


@given(*[st.integers(1, 4)] * 5)
def test_a_tiled_layouts_two_orders_are_inverses(batch, down, across, rows, cols):
    layout, shape = Tiled(rows, cols), (batch, down * rows, across * cols)
    stored = pattern.addresses(layout.storage_order(shape))
    assert stored.tolist() == np.arange(stored.size).reshape(-1, rows, across, cols).swapaxes(1, 2).ravel().tolist()
    assert stored[pattern.addresses(layout.logical_order(shape))].tolist() == list(range(stored.size))


INDICES = st.recursive(
    st.sampled_from(["i", "j", "a", "b"]),
    lambda e: (
        st.builds("({} {} {})".format, e, st.sampled_from("+-*"), e)
        | st.builds("({} {} {})".format, e, st.sampled_from(["//", "%"]), st.integers(1, 6))
    ),
    max_leaves=6,
)


@given(INDICES)
def test_affine_forms_mean_what_python_does(source):
    index = eval(source, {"i": Affine.of("i"), "j": Affine.of("j"), "a": Affine(3), "b": Affine(-2)})
    low, high = index.bounds({"i": (Affine(0), Affine(6)), "j": (Affine(0), Affine.of("i"))})
    for i, j in [(outer, inner) for outer in range(7) for inner in range(outer + 1)]:
        expected = eval(source, {"i": i, "j": j, "a": 3, "b": -2})
        assert index.evaluate({"i": i, "j": j}) == index.substitute({"i": i}).evaluate({"j": j}) == expected
        assert low <= expected <= high
