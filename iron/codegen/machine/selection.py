"""Instruction selection: vector loops to machine code on virtual registers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import assert_never

from iron.codegen.machine.addressing import Addressing
from iron.codegen.machine.builder import ZERO, Block, Chunks, Scalar, Splat, chunks_of
from iron.codegen.machine.code import AIE2, PART, Item, Label, Operand, Repeat, Slice, move
from iron.codegen.machine.peephole import fuse_conversions, remove_dead_code
from iron.codegen.vector.controls import ROUNDING_CODES, multiply_control, shuffle_mode
from iron.device.isa import configuration
from iron.ir import program as ir
from iron.ir.dtypes import DType, is_float
from iron.ir.program import Unsupported, Value

VECTOR, ACCUMULATOR = "vector", "accumulator"
_INDEX, _MASK, _MASK64 = range(16, 20), range(16, 24), range(16, 32, 2)
_SCALAR_OPS = {"add": "add", "subtract": "sub", "multiply": "mul", "and": "and", "or": "or", "xor": "xor"}
_RENAMINGS = ("view", "part", "join", "pad")


def select(function: ir.Function) -> list[Item]:
    if function.pointers > len(AIE2.convention.pointer_arguments) or function.pointers + len(function.scalars) > len(
        AIE2.convention.scalar_arguments
    ):
        raise Unsupported("its buffers and scalars do not all fit the registers for arguments")
    items = _Selector(function).items
    remove_dead_code(items)
    fuse_conversions(items)
    return items


def _bits(dtype: DType) -> int:
    return 8 * dtype.itemsize


def _lane(dtype: DType) -> str:
    """As a mnemonic spells it."""
    return f"{'s' if dtype.kind == 'i' else 'd'}{_bits(dtype)}"


def _pieces(chunks: Chunks, size: int) -> Iterator[Chunks]:
    return (chunks[start : start + size] for start in range(0, len(chunks), size))


class _Selector:
    def __init__(self, function: ir.Function) -> None:
        self.items: list[Item] = []
        self.block = top = Block(self.items)
        self.vectors: dict[str, Chunks] = {}
        self.scalars: dict[str, Scalar] = {}
        self.labels = (f"loop{n}" for n in count())
        self.makers = {s.result.name: s for s in ir.walk(function.body) if isinstance(s, ir.Op | ir.Multiply)}
        pointers = [self._argument("p", n) for n in range(function.pointers)]
        words = [self._argument("r", n) for n in range(function.pointers + len(function.scalars))]
        for pointer, offset in zip(pointers, words, strict=False):
            pointer.register.carried = True
            top.emit("padd+", pointer, top.scalar(offset, "m"))
        self.scalars.update(zip((value.name for value in function.scalars), words[function.pointers :], strict=True))
        self.addressing = Addressing(pointers, self.scalars, function.ordered)

        narrows = any(isinstance(step, ir.Op) and step.name == "narrow" for step in self.makers.values())
        modes = (
            {"crsat": int(function.mode.saturates), "crrnd": ROUNDING_CODES[function.mode.rounding]} if narrows else {}
        )
        callers = {name: top.make("mov", "r", 1, name) for name in modes}
        for name, value in modes.items():
            top.emit("mov", name, value)
        self._body(function.body)
        for name, saved in callers.items():
            top.emit("mov", name, saved)

    def _argument(self, file: str, number: int) -> Slice:
        argument = self.block.register(file, starts=(number,))
        argument.register.argument = True
        return self.block.make("mov", file, 1, argument)

    def _scalar(self, operand: ir.Operand) -> Scalar:
        if isinstance(operand, int):
            return operand
        if operand.name in self.scalars:
            return self.scalars[operand.name]
        return self.addressing.sum(self.block, None, ((operand.name, 1),))

    def _chunks(self, operand: ir.Operand) -> Chunks:
        assert isinstance(operand, Value)
        return self.vectors[operand.name]

    def _x(self, operand: ir.Operand) -> Slice:
        return self.block.gather(self._chunks(operand), VECTOR, 2)

    def _body(self, body: Sequence[ir.Instruction]) -> None:
        for step in body:
            match step:
                case ir.Op(result) if result.lanes == 1:
                    self.scalars[result.name] = self._scalar_op(step)
                case ir.Op(result):
                    self.vectors[result.name] = self._vector_op(step)
                case ir.Multiply(result):
                    self.vectors[result.name] = chunks_of(self._multiply(step))
                case ir.Load():
                    self._load(step)
                case ir.Store():
                    self._store(step)
                case ir.Loop():
                    self._loop(step)
                case _:
                    assert_never(step)

    def _scalar_op(self, op: ir.Op) -> Scalar:
        block, first = self.block, op.args[0]
        if op.name == "first":
            assert isinstance(first, Value)
            return block.make(f"vextract.{_lane(first.dtype)}", "r", 1, self._x(first), block.scalar(0, "r", _INDEX))
        if op.name == "less":
            assert isinstance(first, Value)
            mask = block.register("r", *((2, _MASK64) if first.dtype.itemsize == 1 else (1, _MASK)))
            block.emit(f"vlt.{_lane(first.dtype)}", mask, *map(self._x, op.args))
            return mask.part(0)
        a, b = map(self._scalar, op.args)
        if op.name == "shift_right":
            b = -b if isinstance(b, int) else block.arithmetic("sub", 0, b)
        return block.arithmetic("ashl" if op.name.startswith("shift") else _SCALAR_OPS[op.name], a, b)

    def _vector_op(self, op: ir.Op) -> Chunks:
        dtype, size, args = op.result.dtype, op.result.nbytes // PART, op.args
        match op.name:
            case "view" | "join":
                return sum(map(self._chunks, args), ())
            case "part":
                assert isinstance(args[1], int)
                return self._chunks(args[0])[args[1] * size :][:size]
            case "pad":
                return (*self._chunks(args[0]), *[None] * (size // 2))
            case "splat":
                scalar = self._scalar(args[0])
                return (ZERO if scalar == 0 else Splat(scalar, _bits(dtype)),) * size
            case "widen" | "narrow":
                return chunks_of(self._convert(op))
            case "add" | "subtract" if is_float(dtype):
                terms = (self.block.gather(self._chunks(arg), ACCUMULATOR) for arg in args)
                family = "vadd.f" if op.name == "add" else "vsub.f"
                return chunks_of(
                    self.block.make(family, ACCUMULATOR, 2, *terms, self.block.scalar(configuration.FLOAT_SUM))
                )
            case _:
                return chunks_of(self._lanewise(op))

    def _lanewise(self, op: ir.Op) -> Slice:
        block, dtype, args = self.block, op.result.dtype, op.args
        masks = _MASK64 if dtype.itemsize == 1 else _MASK
        operands: list[Operand]
        if op.name == "select":
            family = f"vsel.{_bits(dtype)}"
            operands = [self._x(args[2]), self._x(args[1]), block.scalar(self._scalar(args[0]), "r", masks)]
        else:
            operands = [self._x(args[0]), self._x(args[1])]
        if op.name in ("add", "subtract"):
            family = f"v{op.name[:3]}.{_bits(dtype)}"
        elif op.name in ("and", "or"):
            family = f"vb{op.name}"
        elif op.name in ("minimum", "maximum"):
            family = f"{'vmin_ge' if op.name == 'minimum' else 'vmax_lt'}.{_lane(dtype)}"
            operands.insert(0, block.register("r", masks.step, masks))
        elif op.name == "window":
            family = "vshift"
            operands.append(block.scalar(self._scalar(args[2])))
        elif op.name in ("zip", "unzip"):
            assert isinstance(args[2], int)
            family = "vshuffle"
            operands.append(block.scalar(shuffle_mode(op.name, dtype.itemsize, args[2])))
        return block.make(family, VECTOR, 2, *operands)

    def _convert(self, op: ir.Op) -> Slice:
        block, (source, shift), result = self.block, op.args, op.result
        assert isinstance(source, Value)
        chunks, size, widens = self._chunks(source), result.nbytes // PART, op.name == "widen"
        reads, writes = (VECTOR, ACCUMULATOR) if widens else (ACCUMULATOR, VECTOR)
        if is_float(result.dtype):
            return block.make(
                f"vconv.{'fp32.bf16' if widens else 'bf16.fp32'}", writes, size, block.gather(chunks, reads)
            )
        if widens and result.dtype.itemsize == 2:
            lane = _lane(source.dtype)
            return block.make(f"vunpack.{lane[0]}16.{lane}", VECTOR, size, block.gather(chunks, VECTOR))
        if widens:
            family = f"vups.s{_bits(result.dtype)}.{_lane(source.dtype)}"
        else:
            family = f"vsrs.{_lane(result.dtype)}.s{_bits(source.dtype)}"
        return block.make(family, writes, size, block.gather(chunks, reads), block.scalar(self._scalar(shift), "s"))

    def _multiply(self, step: ir.Multiply) -> Slice:
        block, a, b, floating = self.block, step.a, step.b, is_float(step.result.dtype)
        # Lane by lane, the float unit adds the products of the upper halves to those of the lower.
        top = (ZERO,) if floating and not step.shape else ()
        factors = [block.gather(self._chunks(factor) + top, VECTOR, 2) for factor in (a, b)]
        addends = [block.gather(self._chunks(step.acc), ACCUMULATOR)] if step.acc else []
        family = ("vmsc" if step.subtracts else "vmac") if step.acc else "vmul"
        word = multiply_control(step) | configuration.NEGATED * (step.subtracts and not step.acc)
        size = step.result.nbytes // PART
        return block.make(family + ".f" * floating, ACCUMULATOR, size, *addends, *factors, block.scalar(word))

    def _load(self, step: ir.Load) -> None:
        block, name = self.block, step.result.name
        if step.result.lanes == 1:
            self.scalars[name] = result = block.register("r")
            family = "load" if step.size == 4 else f"lda.u{8 * step.size}"
            self.addressing.access(block, family, [result], step.address, step.size)
            return
        self.vectors[name] = chunks = tuple(block.register(None) for _ in range(step.size // PART))
        for n, chunk in enumerate(chunks):
            self.addressing.access(block, "load", [chunk], _further(step.address, n), PART)

    def _store(self, step: ir.Store) -> None:
        block = self.block
        if step.value.lanes == 1:
            family = "store" if step.size == 4 else f"st.s{8 * step.size}"
            self.addressing.access(block, family, [block.scalar(self._scalar(step.value))], step.address, step.size)
            return
        for n, chunk in enumerate(self._chunks(step.value)[: step.size // PART]):
            source = chunk if isinstance(chunk, Slice) else block.gather((chunk or ZERO,), VECTOR)
            self.addressing.access(block, "store", [source], _further(step.address, n), PART)

    def _file_of(self, value: ir.Operand) -> str:
        """Where the instruction that makes a value leaves it."""
        maker = self.makers.get(value.name) if isinstance(value, Value) else None
        if not isinstance(maker, ir.Op):
            return ACCUMULATOR if maker else VECTOR
        if maker.name in _RENAMINGS:
            return self._file_of(maker.args[0])
        wide = maker.name == "widen" and maker.result.dtype.itemsize > 2
        return ACCUMULATOR if wide or (maker.name in ("add", "subtract") and is_float(maker.result.dtype)) else VECTOR

    def _held(self, carry: ir.Carry) -> Callable[[Value], list[Slice]]:
        """How to get one of a carry's values into registers."""
        if carry.inside.lanes == 1:
            return lambda value: [self.block.scalar(self._scalar(value))]
        file = self._file_of(carry.next)
        size = 2 if file == VECTOR else 4
        return lambda value: [self.block.gather(piece, file) for piece in _pieces(self._chunks(value), size)]

    def _loop(self, step: ir.Loop) -> None:
        outer, hardware = self.block, not any(isinstance(inner, ir.Loop) for inner in step.body)
        loop = Repeat(next(self.labels), step.trips, hardware)
        body = Block(loop.body, outer, loop)
        assert body.setup

        def copy(source: Slice, owner: Block) -> Slice:
            result = owner.register(source.register.bank, source.size)
            self.block.items.append(move(result, source))
            return result

        self.block, homes = body.setup, []
        for carry in step.carries:
            registers = [copy(source, body) for source in self._held(carry)(carry.first)]
            homes += registers
            for value in (carry.inside, carry.after):
                if value.lanes == 1:
                    self.scalars[value.name] = registers[0]
                else:
                    self.vectors[value.name] = sum(map(chunks_of, registers), ())
        for home in homes:
            home.register.carried = True

        self.block = body
        self.addressing.enter(step.counter.name, body)
        self._body(step.body)
        # In two steps, since one carry's next value may be another's present one.
        nexts = [copy(source, body) for carry in step.carries for source in self._held(carry)(carry.next)]
        loop.body += [move(home, source) for home, source in zip(homes, nexts, strict=True)]
        self.addressing.leave()
        if not hardware:
            left = body.setup.make("mov", "r", 1, step.trips)
            body.emit("add", left, left, -1)
            body.emit("jnz", left, Label(loop.label))
        elif any((r.zero_top or r.padded) and maker in (body, body.setup) for r, maker in body.makers.items()):
            loop.zero = body.setup.make("mov", "r", 1, 0)
            loop.zero.register.spillable = False
        self.block = outer
        outer.items.append(loop)
        outer.known.clear()


def _further(address: ir.Address, chunks: int) -> ir.Address:
    return ir.Address(address.pointer, address.offset + chunks * PART)
