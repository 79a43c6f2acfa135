"""One step along K of a matrix product: from tiles of the factors in memory to a block of accumulators.

There is a class for each way in which a core can multiply. `products` writes the loops around them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from iron.codegen.terms import UINT16, Term
from iron.codegen.vector.axes import LoopAxis, pattern
from iron.codegen.vector.controls import TRANSPOSES
from iron.codegen.vector.frame import Frame, Place
from iron.ir.block_floats import BLOCK
from iron.ir.dtypes import BF16, F32, INT64, as_int32, bits_of
from iron.ir.kernel import MatMul
from iron.ir.program import REGISTER, Value, VectorUnit

DEST, A, B, ACC = range(4)
"""The order of a product's references."""
Shape = tuple[int, int, int]
_LANES = REGISTER // BF16.itemsize
"""Of 16 bits in a register. A mask has a bit for each."""


class Method(NamedTuple):
    """One way to multiply matrices of some types."""

    multiplier: type["Multiplier"]
    shape: Shape
    """M x K x N of what one accumulator gains in a step."""

    @property
    def tiles(self) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int]]:
        """The blocks in which the left factor, the right factor and the result are best stored."""
        m, k, n = self.shape
        return (m, k), (2 if self.multiplier is PairMultiplier else k, n), (m, n)


def method_for(target: VectorUnit, matmul: MatMul) -> Method | None:
    """The fastest whose shape divides the result, if there is one."""
    a, b = matmul.a, matmul.b
    if a.dtype.itemsize != b.dtype.itemsize or matmul.wide == INT64:
        return None
    methods = []
    if shape := dict(target.multiply_shapes).get(a.dtype.name.removeprefix("u")):
        methods.append(Method(MatrixMultiplier, shape))
    elif a.dtype == BF16:
        if matmul.precision == "block":
            methods.append(Method(BlockFloatMultiplier, (BLOCK, BLOCK, BLOCK)))
        if b.ref.strides[0] == 1:
            methods.append(Method(PairMultiplier, (2, 8, _LANES // 2)))
        else:
            methods.append(Method(RowMultiplier, (2, 8, _LANES)))
        methods.append(Method(OuterMultiplier, (8, 4, 8)))
    rows, columns = a.ref.shape[0], b.ref.shape[1]
    return next((each for each in methods if rows % each.shape[0] == columns % each.shape[2] == 0), None)


def is_contiguous(offsets: Sequence[int]) -> bool:
    """Whether each offset is one more than the last."""
    return list(offsets) == list(range(offsets[0], offsets[0] + len(offsets)))


class Multiplier(ABC):
    """The axes within one step have the roles m, k and n."""

    def __init__(self, frame: Frame, axes: Sequence[LoopAxis], matmul: MatMul, shape: Shape) -> None:
        self.frame, self.builder, self.axes, self.shape = frame, frame.builder, axes, shape
        self.matmul, self.results = matmul, shape[0] * shape[2]
        self.sums = matmul.wide, self.results
        """The type and the lanes of an accumulator."""
        self.dtypes = {A: matmul.a.dtype, B: matmul.b.dtype}
        self.sizes = dict(zip("mkn", shape, strict=True))

    @abstractmethod
    def step(
        self, rows: Sequence[Place], columns: Sequence[Place], totals: Sequence[Value], kept: range
    ) -> list[Value]:
        """Add the products of each row's tile of A with each column's tile of B. Only the depths in `kept` count."""

    def addend(self, place: Place) -> Term:
        return self.frame.load(ACC, place, self.within("mn"), self.results).astype(self.matmul.wide)

    def first(self, place: Place) -> Value:
        """An accumulator before the first step."""
        total: Value = self.addend(place).value if self.matmul.acc else self.builder.splat(0, *self.sums)
        return total

    def last(self, place: Place, total: Value) -> Term:
        """The sums, from an accumulator after the last step."""
        return self.frame.term(total, self.matmul.wide)

    def within(self, roles: str) -> list[LoopAxis]:
        return [axis for role in roles for axis in self.axes if axis.role == role]

    def offsets(self, reference: int, roles: str) -> list[int]:
        return pattern(self.within(roles), reference)

    def is_turned(self, reference: int, roles: str) -> bool:
        """Whether a tile is stored as its transpose, which a shuffle can undo."""
        key = (self.dtypes[reference].itemsize, self.sizes[roles[1]], self.sizes[roles[0]])
        return key in TRANSPOSES and is_contiguous(self.offsets(reference, roles[::-1]))

    def gather(self, reference: int, place: Place, offsets: Sequence[int]) -> Value:
        dtype = self.dtypes[reference]
        lanes = max(len(offsets), REGISTER // dtype.itemsize)
        return self.frame.memory.gather(self.frame.address(reference, place), offsets, dtype, lanes)

    def tile(self, reference: int, place: Place, roles: str) -> Value:
        """Row-major, with its rows along the first role. It takes a register at least."""
        if not self.is_turned(reference, roles):
            return self.gather(reference, place, self.offsets(reference, roles))
        stored = self.gather(reference, place, self.offsets(reference, roles[::-1]))
        return self.builder.transpose(stored, self.sizes[roles[1]], self.sizes[roles[0]])

    def masked_tile(self, reference: int, place: Place, roles: str, kept: range) -> Value:
        """With zeros at the other depths."""
        builder, tile, depth = self.builder, self.tile(reference, place, roles), self.sizes["k"]
        if len(kept) == depth:
            return tile
        registers = []
        for number, register in enumerate(builder.registers(builder.view(tile, UINT16))):
            mask = 0
            for lane in range(_LANES):
                row, column = divmod(2 * (number * _LANES + lane) // tile.dtype.itemsize, self.sizes[roles[1]])
                if (row if roles[0] == "k" else column) in kept:
                    mask |= 1 << lane
            zeros = builder.splat(0, UINT16, _LANES)
            registers.append(builder.op("select", UINT16, _LANES, as_int32(mask), register, zeros))
        return builder.view(builder.join(*registers), tile.dtype)

    def add_products(self, lefts: Sequence[Value], rights: Sequence[Value], totals: Sequence[Value]) -> list[Value]:
        """Each total plus the product of its pair of tiles."""
        pairs = zip(product(lefts, rights), totals, strict=True)
        return [self.builder.multiply(self.sums, left, right, total, self.shape) for (left, right), total in pairs]


class MatrixMultiplier(Multiplier):
    """One instruction multiplies two tiles."""

    def step(
        self, rows: Sequence[Place], columns: Sequence[Place], totals: Sequence[Value], kept: range
    ) -> list[Value]:
        lefts = [self.masked_tile(A, place, "mk", kept) for place in rows]
        rights = [self.masked_tile(B, place, "kn", kept) for place in columns]
        return self.add_products(lefts, rights, totals)


class BlockFloatMultiplier(Multiplier):
    """The same, once both tiles are rounded to block floats. They get there through an accumulator."""

    def step(
        self, rows: Sequence[Place], columns: Sequence[Place], totals: Sequence[Value], kept: range
    ) -> list[Value]:
        lefts = [self._rounded(A, place, "mk", kept) for place in rows]
        rights = [self._rounded(B, place, "nk", kept) for place in columns]
        return self.add_products(lefts, rights, totals)

    def _rounded(self, reference: int, place: Place, roles: str, kept: range) -> Value:
        """A load can widen. Otherwise the multiplier does it, since the shuffles keep the other unit busy."""
        builder, tile = self.builder, self.masked_tile(reference, place, roles, kept)
        if reference == A and is_contiguous(self.offsets(reference, roles)):
            wide = self.frame.term(tile, BF16).astype(F32).value
        else:
            wide = builder.multiply(self.sums, tile, builder.splat(bits_of(1, BF16), BF16, tile.lanes))
        return builder.to_blocks(wide)


class RowMultiplier(Multiplier):
    """Lane by lane, for bfloat16: two elements of A, each in every lane of a register, times a row of B in both.

    A block of 2 x 2 takes four loads and four broadcasts for its four multiplies, so it can multiply in every cycle.
    """

    def step(
        self, rows: Sequence[Place], columns: Sequence[Place], totals: Sequence[Value], kept: range
    ) -> list[Value]:
        builder, totals = self.builder, list(totals)
        order = "km" if is_contiguous(self.offsets(A, "km")) else "mk"
        tiles = [self.gather(A, place, self.offsets(A, order)) for place in rows]
        for k in kept:
            lanes = [2 * k + m if order == "km" else m * self.sizes["k"] + k for m in (0, 1)]
            for number, (tile, place) in enumerate(product(tiles, columns)):
                left = builder.join(*(builder.op("repeat", BF16, _LANES, tile, lane, 1) for lane in lanes))
                row = self.gather(B, place, self.offsets(B, "kn")[k * _LANES :][:_LANES])
                totals[number] = builder.multiply(self.sums, left, builder.twice(row), totals[number])
        return totals


class PairMultiplier(Multiplier):
    """The same for a B that is stored along K, where a DMA can move nothing smaller than a pair of elements.

    A register has 16 such pairs, and a pair of A is broadcast. The two sums of each result are added at the end.
    """

    def __init__(self, frame: Frame, axes: Sequence[LoopAxis], matmul: MatMul, shape: Shape) -> None:
        super().__init__(frame, axes, matmul, shape)
        self.sums = F32, 2 * self.results

    def first(self, place: Place) -> Value:
        return self.builder.splat(0, *self.sums)

    def last(self, place: Place, total: Value) -> Term:
        even, odd = (self.frame.term(self.builder.unzip(total, n), F32) for n in (0, 1))
        return even + odd + self.addend(place) if self.matmul.acc else even + odd

    def step(
        self, rows: Sequence[Place], columns: Sequence[Place], totals: Sequence[Value], kept: range
    ) -> list[Value]:
        builder, totals, depth = self.builder, list(totals), self.sizes["k"]
        tiles = [self.gather(A, place, self.offsets(A, "mk")) for place in rows]
        for k in kept[::2]:
            pairs = [offset for lane, offset in enumerate(self.offsets(B, "nk")) if k <= lane % depth < k + 2]
            for number, (tile, place) in enumerate(product(tiles, columns)):
                left = builder.join(
                    *(builder.op("repeat", BF16, _LANES, tile, (m * depth + k) // 2, 2) for m in (0, 1))
                )
                right = builder.twice(self.gather(B, place, pairs))
                totals[number] = builder.multiply(self.sums, left, right, totals[number])
        return totals


class OuterMultiplier(Multiplier):
    """Lane by lane too, for narrower results: the outer product of 8 elements of A and 8 of B."""

    def step(
        self, rows: Sequence[Place], columns: Sequence[Place], totals: Sequence[Value], kept: range
    ) -> list[Value]:
        builder, totals = self.builder, list(totals)
        lefts = [self.tile(A, place, "km") for place in rows]
        rights = [self.tile(B, place, "kn") for place in columns]
        for k in kept:
            for number, (left, right) in enumerate(product(lefts, rights)):
                quarters = (builder.op("repeat", BF16, _LANES, left, 2 * k + half, 4) for half in (0, 1))
                column = builder.join(*(builder.transpose(quarter, 8, 4) for quarter in quarters))
                row = builder.op("repeat", BF16, _LANES, right, k, 8)
                totals[number] = builder.multiply(self.sums, column, builder.twice(row), totals[number])
        return totals
