"""Moving any pattern of elements between memory and a vector, with accesses that are all aligned.

No access touches a chunk that holds none of the elements, so none leaves its buffer.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from iron.codegen.terms import UINT8, unsigned
from iron.codegen.vector import shuffles
from iron.codegen.vector.builder import Builder
from iron.ir.affine import Affine
from iron.ir.dtypes import INT32, DType, as_int32
from iron.ir.program import CHUNK, REGISTER, Address, Operand, Unsupported, Value, VectorUnit
from iron.ir.whole_numbers import divided_up

_MOST_RUNS = 8
"""Pieces that are worth merging into one chunk whatever is done with it."""
_LONGEST_STEP = 32
"""In elements. Up to here, a load with a step reads all that lies between, and shuffles."""
_LONGEST_STORED_STEP = 8
_MASK_LANES = 32


def _after(address: Address, nbytes: Affine | int) -> Address:
    return Address(address.pointer, address.offset + nbytes)


def _is_multiple(offset: Affine, unit: int) -> bool:
    return offset % unit == Affine()


def _runs(offsets: Sequence[int], steps: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """(first lane, length) of each stretch that keeps to one of the steps."""
    start = 0
    while start < len(offsets):
        end = start + 1
        step = offsets[end] - offsets[start] if end < len(offsets) else None
        while end < len(offsets) and step in steps and offsets[end] - offsets[end - 1] == step:
            end += 1
        yield start, end - start
        start = end


def _is_woven(offsets: Sequence[int]) -> bool:
    """Whether a few runs take turns, as in a transposed block."""
    runs = sum(1 for _ in _runs(offsets, (0, 1)))
    periods = (period for period in (2, 4, 8, 16) if period < runs and 2 * period <= len(offsets))
    return any(all(len(list(_runs(offsets[n::period], (0, 1)))) == 1 for n in range(period)) for period in periods)


def _cluster(distances: Sequence[int], reach: int) -> tuple[int, int]:
    """Sorted distances fall into groups that each span at most `reach`. The ends of the group that has 0."""
    first = last = min([0, *distances])
    for distance in sorted({0, *distances}):
        if distance - first > reach:
            if distance > 0:
                break
            first = distance
        last = distance
    return first, last


class VectorMemory:
    """Loads and stores of any pattern of elements, made of aligned accesses and shuffles."""

    def __init__(self, builder: Builder, target: VectorUnit, allows_piecemeal: bool) -> None:
        self.builder, self.alignment, self.flips = builder, target.alignment, target.flips
        self.ordered = False
        self._allows_piecemeal = allows_piecemeal

    def _goes_piecemeal(self) -> None:
        """Some vector is about to move more or less an element at a time."""
        if not self._allows_piecemeal:
            raise Unsupported("its elements are too scattered")

    def gather(
        self, address: Address, offsets: Sequence[int], dtype: DType, lanes: int, neighbours: Sequence[int] = ()
    ) -> Value:
        """`offsets` count elements from the address. Lanes past their end are undefined.

        `neighbours` says how many elements away the same pattern is read too, so that shuffles can be shared.
        """
        builder, size = self.builder, dtype.itemsize
        steps = {b - a for a, b in pairwise(offsets)}
        if steps <= {0}:
            return builder.splat(builder.load(_after(address, offsets[0] * size), dtype, 1), dtype, lanes)
        if steps == {1}:
            return self._read(_after(address, offsets[0] * size), len(offsets) * size, dtype, lanes)
        if len(steps) == 1 and abs(step := steps.pop()) <= _LONGEST_STEP and (len(offsets) > 2 or step == -1):
            if step < 0:
                forwards = self.gather(address, offsets[::-1], dtype, lanes, neighbours)
                return shuffles.reverse(builder, forwards, len(offsets), self.flips)
            phase = self._read_phase(_after(address, offsets[0] * size), len(offsets), step, dtype, neighbours)
            return shuffles.as_vector(builder, phase, lanes)
        if _is_woven(offsets):
            halves = [self.gather(address, offsets[n::2], dtype, max(lanes // 2, CHUNK // size)) for n in (0, 1)]
            return builder.part(builder.zip(*halves), 0, lanes)
        if lanes * size > CHUNK:
            parts = [offsets[: lanes // 2], offsets[lanes // 2 :]]
            halves = [self.gather(address, part, dtype, lanes // 2) for part in parts if part]
            return builder.join(*halves) if len(halves) == 2 else builder.pad(halves[0])
        runs, merged = list(_runs(offsets, (0, 1))), None
        # What does not move with a loop is read once, before it.
        is_repeated = address.offset.terms or not builder.is_in_loop
        if is_repeated and (len(runs) > _MOST_RUNS or all(length == 1 for _, length in runs)):
            self._goes_piecemeal()
        for start, length in runs:
            run = offsets[start : start + length]
            piece = builder.pad(self.gather(address, run, dtype, lanes))
            piece = piece if run[0] == run[-1] else builder.window(piece, piece, -start * size % REGISTER)
            merged = self._blend(piece, merged, start * size, (start + length) * size) if merged else piece
        assert merged
        return builder.part(merged, 0, lanes)

    def _read_phase(
        self, address: Address, count: int, step: int, dtype: DType, neighbours: Sequence[int]
    ) -> list[Value]:
        """The registers of `count` elements that are `step` apart.

        All neighbours take their phase from the same run, and then shift it by whole steps.
        """
        size, per_register = dtype.itemsize, REGISTER // dtype.itemsize
        first, last = _cluster(neighbours, count * step // 2)
        _, skew = self._chunks(_after(address, first * size), size)
        # Starting at the chunk saves a shift of every register, unless the last phase would then need one.
        if isinstance(skew, int) and (last - first >= step or last - first + skew // size < step):
            first -= skew // size
        total = last - first + (count - 1) * step + 1

        def source(n: int) -> Value:
            elements = min(total - n * per_register, per_register)
            return self._read(_after(address, first * size + n * REGISTER), elements * size, dtype, per_register)

        shift, phase = divmod(-first, step)
        registers = range(divided_up(shift + count, per_register))
        run = [shuffles.take_apart(self.builder, source, total, step, n)[phase] for n in registers]
        return [shuffles.from_byte(self.builder, run, shift * size + at) for at in range(0, count * size, REGISTER)]

    def scatter_in_turns(self, parts: Sequence[Value], address: Address, offsets: Sequence[int]) -> None:
        """Each lane of the first part goes to its offset, and those of the others follow it."""
        everywhere = [offset + turn for offset in offsets for turn in range(len(parts))]
        for n, register in enumerate(shuffles.interleave(self.builder, parts, len(offsets))):
            self.scatter(register, address, everywhere[n * register.lanes :][: register.lanes])

    def _write_phase(self, value: Value, address: Address, count: int, step: int) -> None:
        """`count` lanes to places that are `step` apart. What lies between is read and put back."""
        builder, size = self.builder, value.dtype.itemsize
        _, skew = self._chunks(address, size)
        phase = skew // size if isinstance(skew, int) and skew // size < step else 0
        address, nbytes = _after(address, -phase * size), (phase + (count - 1) * step + 1) * size
        places = range(phase, count * step, step)
        if skew == phase * size:
            nbytes += -nbytes % CHUNK
        self.ordered |= any(abs(stride) < nbytes for _, stride in address.offset.terms)
        spread = shuffles.interleave(builder, [value] * step, count)
        width = min(REGISTER // size, _MASK_LANES)
        for n, new in enumerate(piece for register in spread for piece in builder.pieces(register, width)):
            if (length := min(nbytes - n * new.nbytes, new.nbytes)) <= 0:
                break
            at, mask = (
                _after(address, n * new.nbytes),
                sum(1 << lane for lane in range(width) if n * width + lane in places),
            )
            both = (builder.registers(x)[0] for x in (new, self._read(at, length, value.dtype, width)))
            sides = [builder.view(x, unsigned(value.dtype)) for x in both]
            merged = builder.op("select", sides[0].dtype, sides[0].lanes, as_int32(mask), *sides)
            self._write(builder.part(builder.view(merged, value.dtype), 0, width), 0, at, length)

    def scatter(self, value: Value, address: Address, offsets: Sequence[int]) -> None:
        size, lanes = value.dtype.itemsize, sorted(range(len(offsets)), key=offsets.__getitem__)
        steps = {b - a for a, b in pairwise(offsets)}
        if len(steps) == 1 and 1 < (step := steps.pop()) <= _LONGEST_STORED_STEP and len(offsets) > 2:
            self._write_phase(value, _after(address, offsets[0] * size), len(offsets), step)
            return
        runs = [lanes[start : start + length] for start, length in _runs(sorted(offsets), (1,))]
        if 1 < len(runs) == len(offsets):
            self._goes_piecemeal()
        for run in runs:
            if len(list(_runs(run, (1,)))) == 1:
                self._write(value, run[0] * size, _after(address, offsets[run[0]] * size), len(run) * size)
                continue
            for piece in (run[at : at + CHUNK // size] for at in range(0, len(run), CHUNK // size)):
                self._write(
                    self._collect(value, piece), 0, _after(address, offsets[piece[0]] * size), len(piece) * size
                )

    def _collect(self, value: Value, lanes: Sequence[int]) -> Value:
        """A chunk made of some lanes of a value."""
        size, merged = value.dtype.itemsize, None
        runs = list(_runs(lanes, (1,)))
        if len(runs) > _MOST_RUNS:
            self._goes_piecemeal()
        for start, length in runs:
            piece = self._from_byte(value, (lanes[start] - start) * size)
            merged = self._blend(piece, merged, start * size, (start + length) * size) if merged else piece
        assert merged
        return self.builder.part(merged, 0, CHUNK // size)

    def _blend(self, new: Value, old: Value, start: int, end: int) -> Value:
        """A register with bytes `start` to `end` of its first chunk replaced."""
        return self._select(as_int32((1 << end) - (1 << start)), new, old)

    def _select(self, mask: Operand, where_set: Value, where_clear: Value) -> Value:
        """Of the bytes in the first chunks of two registers."""
        sides = (self.builder.view(x, UINT8) for x in (where_set, where_clear))
        return self.builder.view(self.builder.op("select", UINT8, REGISTER, mask, *sides), where_set.dtype)

    def _chunks(self, address: Address, nbytes: int) -> tuple[list[Address], Operand]:
        """The chunks that hold some bytes, and how far into the first they start.

        If that is only known at run time, the last chunk may be the one before it again.
        """
        builder, offset = self.builder, address.offset
        loose = Affine(offset.const % CHUNK, tuple(term for term in offset.terms if term[1] % CHUNK))
        base = Address(address.pointer, offset - loose)
        if not loose.terms:
            return [_after(base, at) for at in range(0, loose.const + nbytes, CHUNK)], loose.const

        def holding(byte: Affine) -> Address:
            chunk = builder.scalar("shift_right", builder.index(byte), CHUNK.bit_length() - 1)
            assert isinstance(chunk, Value)
            return _after(base, Affine.of(chunk.name) * CHUNK)

        chunks = [*(_after(holding(loose), at) for at in range(0, nbytes, CHUNK)), holding(loose + (nbytes - 1))]
        return chunks, builder.scalar("and", builder.index(loose), CHUNK - 1)

    def _load(self, chunks: Sequence[Address], dtype: DType) -> Value:
        """A register from one chunk or two."""
        builder, lanes = self.builder, CHUNK // dtype.itemsize
        if chunks[1:] == [_after(chunks[0], CHUNK)] and _is_multiple(chunks[0].offset, self.alignment):
            return builder.load(chunks[0], dtype, 2 * lanes)
        loads = [builder.load(chunk, dtype, lanes) for chunk in chunks]
        return builder.join(*loads) if len(loads) == 2 else builder.pad(loads[0])

    def _read(self, address: Address, nbytes: int, dtype: DType, lanes: int) -> Value:
        builder, (chunks, skew) = self.builder, self._chunks(address, nbytes)
        loaded = [self._load(chunks[at : at + 2], dtype) for at in range(0, len(chunks), 2)]
        windows = [builder.window(a, b, skew) for a, b in pairwise([*loaded, loaded[-1]])][
            : divided_up(nbytes, REGISTER)
        ]
        windows += windows[-1:] * (lanes * dtype.itemsize // REGISTER - len(windows))
        return builder.assemble(windows, lanes)

    def _from_byte(self, value: Value, start: int) -> Value:
        """A register whose first chunk has the bytes of a value from `start` on, which may be just before it."""
        builder = self.builder
        if start >= 0 and start % CHUNK == 0:
            return builder.pad(builder.part(value, start // CHUNK, CHUNK // value.dtype.itemsize))
        registers = builder.registers(value)
        first, skew = divmod(start, REGISTER)
        return builder.window(registers[max(first, 0)], registers[min(first + 1, len(registers) - 1)], skew)

    def _write(self, value: Value, start: int, address: Address, nbytes: int) -> None:
        """Bytes of a value from `start` on. Their neighbours in a chunk are read and put back."""
        builder, dtype = self.builder, value.dtype
        lanes, (chunks, skew) = CHUNK // dtype.itemsize, self._chunks(address, nbytes)
        if nbytes == dtype.itemsize:
            register = builder.view(self._from_byte(value, start), unsigned(dtype))
            builder.store(builder.op("first", INT32, 1, register), address, nbytes)
            return
        if nbytes == value.nbytes > CHUNK and _is_multiple(address.offset, self.alignment):
            for n, part in enumerate(builder.made_by(value, "join") or [value]):
                builder.store(part, _after(address, n * part.nbytes), part.nbytes)
            return
        self.ordered |= skew != 0 and builder.is_in_loop
        if isinstance(skew, int):
            for n, chunk in enumerate(chunks):
                first, end = max(skew - n * CHUNK, 0), min(skew + nbytes - n * CHUNK, CHUNK)
                data = self._from_byte(value, start + n * CHUNK - skew)
                data = data if end - first == CHUNK else self._blend(data, self._load([chunk], dtype), first, end)
                builder.store(builder.part(data, 0, lanes), chunk, CHUNK)
            return
        if nbytes % CHUNK == 0:
            self._write_across(self._chunks_from(value, start, nbytes), chunks, skew)
            return
        back = builder.scalar("and", builder.scalar("subtract", 0, skew), REGISTER - 1)
        for n, pair in enumerate(pairwise(chunks)):
            old = self._load(pair, dtype)
            data = self._from_byte(value, start + n * CHUNK)
            turned = builder.window(old, old, skew)
            low = builder.part(self._blend(data, turned, 0, min(nbytes - n * CHUNK, CHUNK)), 0, lanes)
            merged = builder.join(low, builder.part(turned, 1, lanes))
            # The first chunk is stored last, in case the two are one.
            for half in (1, 0):
                builder.store(builder.part(builder.window(merged, merged, back), half, lanes), pair[half], CHUNK)

    def _chunks_from(self, value: Value, start: int, nbytes: int) -> list[Value]:
        lanes = CHUNK // value.dtype.itemsize
        return [self.builder.part(self._from_byte(value, start + at), 0, lanes) for at in range(0, nbytes, CHUNK)]

    def _write_across(self, data: Sequence[Value], chunks: Sequence[Address], skew: Operand) -> None:
        """Whole chunks of data, from `skew` bytes into the first chunk of memory. Only the two ends need merging."""
        builder, dtype, lanes = self.builder, data[0].dtype, data[0].lanes
        back, after_skew = builder.scalar("subtract", CHUNK, skew), builder.scalar("shift_left", -1, skew)
        pairs = [builder.join(*pair) for pair in pairwise([data[-1], *data])]
        shifted = [builder.window(pair, pair, back) for pair in pairs]
        # The first has the end of the data below the skew, and its start above.
        first, last = (self._load([chunk], dtype) for chunk in (chunks[0], chunks[-1]))
        head, tail = self._select(after_skew, shifted[0], first), self._select(after_skew, last, shifted[0])
        # The last chunk is stored first, in case it is the one before it again.
        for register, chunk in zip([tail, head, *shifted[1:]], [chunks[-1], *chunks[:-1]], strict=True):
            builder.store(builder.part(register, 0, lanes), chunk, CHUNK)
