"""Selection of vector operations: what both generations do alike, and the methods that each fills in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from iron.codegen.machine.code import ACCUMULATOR, VECTOR, Extent, Operand, Slice
from iron.codegen.machine.selection.builder import ZERO, Chunks, CodeBuilder, Splat, chunks_of, pieces, side_by_side
from iron.codegen.machine.selection.scope import Scope
from iron.codegen.vector.controls import FLIPS, ROUNDING_CODES, TRANSPOSES, shuffle_mode
from iron.ir import program as ir
from iron.ir.dtypes import DType, is_float
from iron.ir.program import CHUNK


def lane_bits(dtype: DType) -> int:
    """The width of one lane."""
    return 8 * dtype.itemsize


def sign_letter(dtype: DType) -> str:
    """As a family's name spells it. With d the sign comes from a control register, which start-up clears."""
    return "s" if dtype.kind == "i" else "d"


def lane_type(dtype: DType) -> str:
    """A type as a mnemonic spells it, with a letter for its sign and then its width."""
    return f"{sign_letter(dtype)}{lane_bits(dtype)}"


class VectorSelector(ABC):
    """One for each function. Its methods add code to `builder`, and give the chunks or the scalar of the result.

    All sizes are in chunks. A result may be the first chunks of a wider register.
    """

    ACCUMULATOR_SIZE: ClassVar[int]
    """Of the widest accumulator."""
    ADDEND_SIZE: ClassVar[int]
    """Of the narrowest accumulator that the multiplier can add to."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    @abstractmethod
    def mask_registers(self, dtype: DType) -> range:
        """Where the mask of such lanes can be. That of 64 lanes takes a pair, which a step of 2 stands for."""

    @abstractmethod
    def flag_registers(self, dtype: DType) -> range:
        """Where a minimum or a maximum can leave the mask that it makes besides."""

    @abstractmethod
    def first(self, vector: ir.Value) -> Slice:
        """Lane 0 in a scalar register, extended by its sign."""

    @abstractmethod
    def float_sum(self, op: ir.Op) -> Chunks:
        """Add or subtract of float32."""

    @abstractmethod
    def convert(self, op: ir.Op) -> Chunks:
        """Widen or narrow. An instruction that narrows needs `narrowing_modes`."""

    @abstractmethod
    def nibbles(self, source: ir.Value) -> Slice:
        """A register with a byte for each half of the source's bytes."""

    @abstractmethod
    def multiply(self, step: ir.Multiply) -> Chunks:
        """A product, with its sum."""

    @property
    def builder(self) -> CodeBuilder:
        return self.scope.builder

    @property
    def narrowing_modes(self) -> Mapping[str, int]:
        mode = self.scope.function.mode
        assert mode, "a function that narrows has a mode"
        return {"crsat": int(mode.saturates), "crrnd": ROUNDING_CODES[mode.rounding]}

    def operation(self, op: ir.Op) -> Chunks:
        """Any `Op` whose result is a vector."""
        dtype, size, args = op.result.dtype, op.result.nbytes // CHUNK, op.args
        match op.name:
            case "view" | "join":
                return tuple(chunk for arg in args for chunk in self.scope.chunks(arg))
            case "part":
                assert isinstance(args[1], int)
                return self.scope.chunks(args[0])[args[1] * size :][:size]
            case "pad":
                return (*self.scope.chunks(args[0]), *[None] * (size // 2))
            case "splat":
                scalar = self.scope.scalar(args[0])
                return (ZERO if scalar == 0 else Splat(scalar, lane_bits(dtype)),) * size
            case "flip":
                source, mode = self.scope.in_vector(args[0]), self.scope.in_scalar(FLIPS[dtype.itemsize])
                return chunks_of(self.builder.make("vshuffle", VECTOR, 2, source, source, mode))
            case "nibbles":
                assert isinstance(args[0], ir.Value)
                return chunks_of(self.nibbles(args[0]))
            case "gather":
                return chunks_of(self._gather(op))
            case "widen" | "narrow":
                return self.convert(op)
            case "add" | "subtract" if is_float(dtype):
                return self.float_sum(op)
            case _:
                return self.lanewise(op)

    def less(self, a: ir.Value, b: ir.Value) -> Slice:
        """The scalar register that has the mask of the first 32 lanes."""
        mask = self._new_mask(self.mask_registers(a.dtype))
        self.builder.emit(f"vlt.{lane_type(a.dtype)}", mask, self.scope.in_vector(a), self.scope.in_vector(b))
        return mask.part(0)

    def lanewise(self, op: ir.Op) -> Chunks:
        """Integer add, subtract, and, or, minimum and maximum; select, window and the shuffles."""
        scope, dtype, args = self.scope, op.result.dtype, op.args
        sources = (args[2], args[1]) if op.name == "select" else args[:2]
        operands: list[Operand] = [scope.in_vector(source) for source in sources]
        match op.name:
            case "add" | "subtract":
                family = f"v{op.name[:3]}.{lane_bits(dtype)}"
            case "and" | "or":
                family = f"vb{op.name}"
            case "minimum" | "maximum":
                family = f"{'vmin_ge' if op.name == 'minimum' else 'vmax_lt'}.{lane_type(dtype)}"
                operands.insert(0, self._new_mask(self.flag_registers(dtype)))
            case "select":
                family = f"vsel.{lane_bits(dtype)}"
                operands.append(scope.in_scalar(args[0], "r", self.mask_registers(dtype)))
            case "window":
                family = "vshift"
                operands.append(scope.in_scalar(args[2]))
            case "transpose":
                rows, columns, half = (arg for arg in args if isinstance(arg, int))
                family = "vshuffle"
                operands.append(scope.in_scalar(TRANSPOSES[dtype.itemsize, rows, columns] + half))
            case _:
                assert op.name in ("zip", "unzip") and isinstance(args[2], int), op
                family = "vshuffle"
                operands.append(scope.in_scalar(shuffle_mode(op.name, dtype.itemsize, args[2])))
        return chunks_of(self.builder.make(family, VECTOR, 2, *operands))

    def load(self, address: ir.Address, nbytes: int) -> Chunks:
        """Whether it goes to vectors or to accumulators is left to whatever reads it first."""
        size = min(self.builder.target.rules.access_chunks, nbytes // CHUNK)
        chunks: Chunks = ()
        for offset in range(0, nbytes, size * CHUNK):
            loaded = self.builder.register(VECTOR, size)
            loaded.register.undecided = size >= self.builder.target.grain(ACCUMULATOR)
            self._access("load", loaded, address, offset)
            chunks += chunks_of(loaded)
        return chunks

    def store(self, chunks: Chunks, address: ir.Address) -> None:
        size = min(self.builder.target.rules.access_chunks, len(chunks))
        for number, piece in enumerate(pieces(chunks, size)):
            source = side_by_side(piece)
            if not source or size < self.builder.target.grain(ACCUMULATOR):
                source = self.builder.gather(piece if any(piece) else (ZERO,) * size, VECTOR)
            self._access("store", source, address, number * size * CHUNK)

    def cascade_get(self) -> Chunks:
        return chunks_of(self.builder.make("cascade.get", VECTOR, 2))

    def cascade_put(self, vector: ir.Value) -> None:
        self.builder.emit("cascade.put", self.scope.in_vector(vector))

    def carried(self, carry: ir.Carry, value: ir.Value) -> list[Slice]:
        """One of a carry's values, in registers of the file in which the loop makes the next."""
        file = self.file_of(carry.next)
        size, least = (2, 0) if file == VECTOR else (self.ACCUMULATOR_SIZE, self.ADDEND_SIZE)
        return [self.builder.gather(piece, file, least) for piece in pieces(self.scope.chunks(value), size)]

    def file_of(self, value: ir.Operand) -> str:
        """Where the instruction that makes a vector leaves it."""
        maker = self.scope.makers.get(value.name) if isinstance(value, ir.Value) else None
        if maker is None:
            return VECTOR
        if isinstance(maker, ir.Multiply):
            return ACCUMULATOR
        if ir.is_renaming(maker):
            return self.file_of(maker.args[0])
        if maker.name == "widen" and maker.result.dtype.itemsize > 2:
            return ACCUMULATOR
        if maker.name in ("add", "subtract") and is_float(maker.result.dtype):
            return ACCUMULATOR
        return VECTOR

    def _gather(self, op: ir.Op) -> Slice:
        addresses, half, _, number = op.args
        assert isinstance(number, int)
        table, result = self.scope.addressing.pointers[number], self.builder.register(VECTOR)
        source = self.builder.gather(self.scope.chunks(addresses), VECTOR)
        code = self.builder.emit(f"vldb.4x16.{'hi' if half else 'lo'}", result, source)
        code.touches = Extent(table.object, table.object, table.region)
        return result

    def _new_mask(self, starts: range) -> Slice:
        return self.builder.register("r", starts.step, starts)

    def _access(self, family: str, register: Slice, address: ir.Address, offset: int) -> None:
        further = ir.Address(address.pointer, address.offset + offset)
        self.scope.addressing.access(self.builder, family, register, further, register.size * CHUNK)
