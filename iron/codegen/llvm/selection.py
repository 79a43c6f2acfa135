"""A function that a core calls, as LLVM IR.

Peano selects few of LLVM's own vector operations, and LLVM's optimiser turns those into others: `x + x` into a
shift, or logic into logic on an accumulator's type. So all but `and` and `or` are intrinsics, and those two are
given only operands that the optimiser cannot see into.
"""

from collections.abc import Sequence
from typing import NamedTuple

from iron.codegen.llvm.intrinsics import (
    BLOCK_FLOATS,
    I1,
    I32,
    INTRINSICS,
    LONG_MASK,
    POINTER,
    VOID,
    WIDE_FLOAT_MULTIPLIER,
    WORDS,
    Type,
)
from iron.codegen.llvm.writer import LlvmBlock, LlvmWriter, Phi, Result, Typed, word
from iron.codegen.vector import controls
from iron.codegen.vector.vectorise import TARGETS
from iron.device.tiles import Generation
from iron.ir.block_floats import BLOCK_FLOAT
from iron.ir.dtypes import BF16, F32, is_float
from iron.ir.program import (
    CHUNK,
    REGISTER,
    Address,
    Call,
    Function,
    If,
    Instruction,
    Load,
    Loop,
    Multiply,
    Op,
    Operand,
    Store,
    Value,
    walk,
)

_NATIVE = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "shift_left": "shl",
    "shift_right": "ashr",
    "shift_right_logical": "lshr",
}
_PREDICATES = {"is_equal": "eq", "is_unequal": "ne", "is_less": "slt", "is_below": "ult"}
PREFIX = "iron."
"""Of the symbols of our functions. No name of a user's can have a dot in it."""
Terms = tuple[tuple[str, int], ...]


class Definition(NamedTuple):
    """A function that takes each pointer as a buffer and an offset in bytes, and then its scalars."""

    parameters: Sequence[Typed]
    body: LlvmBlock
    returned: Typed
    declarations: dict[str, tuple[Result, tuple[Result, ...]]]


def select(function: Function, generation: Generation) -> Definition:
    """The LLVM definition of a function."""
    selector = _Selector(function, generation)
    return Definition(selector.parameters, selector.out.blocks[0], selector.returned, selector.out.declarations)


def _result_type(results: Sequence[Value]) -> Result:
    """Two results are returned as a structure, which is how aiecc lowers such a call."""
    kinds = tuple(map(_integers, results))
    if not kinds:
        return VOID
    return kinds if len(kinds) > 1 else kinds[0]


def _integers(value: Value) -> Type:
    return Type(f"i{8 * value.dtype.itemsize}", value.lanes) if value.lanes > 1 else I32


def _sign(value: Value) -> Typed:
    return word(int(value.dtype.kind == "i"))


def _bits(x: Typed) -> int:
    assert isinstance(x.type, Type)
    return x.type.bits


class _Selector:
    def __init__(self, function: Function, generation: Generation) -> None:
        self.table, self.alignment = INTRINSICS[generation], TARGETS[generation].alignment
        self.out = out = LlvmWriter(self.table.prefix)
        self.values = {scalar.name: out.fresh(_integers(scalar)) for scalar in function.scalars}
        """In the order of their definitions."""
        self.counters: dict[str, int] = {}
        """The depth of each counter's loop."""
        self.addresses: dict[str, Address] = {}
        """Where each value was loaded from, until memory may have changed."""
        self.accumulators = self._accumulators(function)
        buffers = [(out.fresh(POINTER), out.fresh(I32)) for _ in range(function.pointers)]
        self.parameters = [*(part for buffer in buffers for part in buffer), *self.values.values()]
        self.walks: dict[tuple[int, Terms], Typed] = {
            (n, ()): out.emit("offset", POINTER, "", *buffer) for n, buffer in enumerate(buffers)
        }
        # Whatever ran before may have left any mode, and external kernels count on finding theirs unchanged.
        modes = {}
        converts = any(
            isinstance(step, Op) and step.name in ("widen", "narrow", "to_blocks") for step in walk(function.body)
        )
        if function.mode and converts:
            modes[word(self.table.rounding_register)] = word(controls.ROUNDING_CODES[function.mode.rounding])
            modes[word(self.table.saturation_register)] = word(int(function.mode.saturates))
        saved = {register: out.call("get.ctrl.reg", I32, register) for register in modes}
        for register in saved:
            out.call("set.ctrl.reg", VOID, register, modes[register])
        self._block(function.body)
        for register, mode in saved.items():
            out.call("set.ctrl.reg", VOID, register, mode)
        self.returned = self._returned(function.results)

    def _returned(self, results: Sequence[Value]) -> Typed:
        if len(results) < 2:
            return self._get(results[0]) if results else Typed(VOID, "")
        structure = Typed(_result_type(results), "poison")
        for position, result in enumerate(results):
            structure = self.out.emit("set_field", structure.type, "", structure, self._get(result), position)
        return structure

    def _accumulators(self, function: Function) -> set[Value]:
        """Peano picks a register file by type, so a value that a loop carries in one must keep that type."""
        found = set()
        for step in reversed(list(walk(function.body))):
            if isinstance(step, Multiply) or (
                isinstance(step, Op) and step.name in _NATIVE and step.result.dtype == F32
            ):
                found.add(step.result)
            elif isinstance(step, Loop):
                found |= {v for carry in step.carries if carry.next in found for v in (carry.inside, carry.after)}
        return found

    def _accumulator(self, value: Value) -> Type:
        element = "float" if value.dtype == F32 else _integers(value).element
        element = self.table.accumulator_elements.get(element, element)
        return Type(element, 8 * value.nbytes // Type(element, 1).bits)

    def _get(self, operand: Operand, kind: Type | None = None) -> Typed:
        if isinstance(operand, int):
            return word(operand)
        return self.out.convert("bitcast", self.values[operand.name], kind or _integers(operand))

    def _block(self, body: Sequence[Instruction]) -> None:
        for step in body:
            match step:
                case Op(result):
                    self.values[result.name] = self._operate(step)
                case Multiply(result, a) if a.dtype == BLOCK_FLOAT:
                    self.values[result.name] = self._multiply_blocks(step)
                case Multiply(result):
                    self.values[result.name] = self._multiply(step)
                case Load(result, address, size):
                    self.values[result.name] = self._load(result, address, size)
                case Store(value, address, size):
                    data = self.values[value.name]
                    data = data if size >= CHUNK else self.out.convert("trunc", data, Type(f"i{8 * size}"))
                    self.out.emit("store", VOID, "", data, self._address(address), min(size, self.alignment))
                    self.addresses.clear()
                case Loop():
                    self._loop(step)
                case If():
                    self._branch(step)
                case Call():
                    self._call(step)
                case _:
                    raise AssertionError(f"only a main function has {step}")

    def _truth(self, operand: Operand) -> Typed:
        return self.out.emit("binary", I1, "icmp ne", self._get(operand), word(0))

    def _branch(self, branch: If) -> None:
        out = self.out
        label = out.fresh(I1).text.removeprefix("%") + ".then"
        block = LlvmBlock(label, condition=self._truth(branch.condition), entered_from=out.blocks[-1].last_label)
        out.blocks.append(block)
        self._block(branch.body)
        self.addresses.clear()
        for merge in branch.merges:
            self.values[merge.after.name] = out.fresh(I32)
            block.phis.append(Phi(self.values[merge.after.name], self._get(merge.skipped), self._get(merge.taken)))
        out.blocks.pop()
        out.blocks[-1].lines.append(block)

    def _call(self, call: Call) -> None:
        assert not call.pointers, "only a main function passes buffers"
        returned = self.out.emit(
            "call", _result_type(call.results), PREFIX + call.function, *map(self._get, call.scalars)
        )
        for position, result in enumerate(call.results):
            is_alone = len(call.results) == 1
            self.values[result.name] = (
                returned if is_alone else self.out.emit("field", _integers(result), "", returned, position)
            )

    def _loop(self, loop: Loop) -> None:
        out, values = self.out, self.values
        kinds = [(self._accumulator if c.inside in self.accumulators else _integers)(c.inside) for c in loop.carries]
        firsts = [self._get(carry.first, kind) for carry, kind in zip(loop.carries, kinds, strict=True)]
        block = LlvmBlock(loop.counter.name, trips=self._get(loop.trips), entered_from=out.blocks[-1].last_label)
        self.counters[loop.counter.name] = len(out.blocks)
        out.blocks.append(block)
        values[loop.counter.name] = Typed(I32, f"%{block.label}.counter")
        values.update((carry.inside.name, out.fresh(kind)) for carry, kind in zip(loop.carries, kinds, strict=True))
        self.addresses.clear()
        self._block(loop.body)
        self.addresses.clear()
        for carry, first, kind in zip(loop.carries, firsts, kinds, strict=True):
            values[carry.after.name] = self._get(carry.next, kind)
            block.phis.append(Phi(values[carry.inside.name], first, values[carry.after.name]))
        out.blocks.pop()
        out.blocks[-1].lines.append(block)

    # Memory.

    def _address(self, address: Address) -> Typed:
        order = {name: n for n, name in enumerate(self.values)}
        terms = sorted(((str(name), step) for name, step in address.offset.terms), key=lambda term: order[term[0]])
        base = self._walk(address.pointer, tuple(terms), -1)
        return self.out.emit("offset", POINTER, "", base, word(address.offset.const)) if address.offset.const else base

    def _walk(self, pointer: int, terms: Terms, depth: int) -> Typed:
        """A counter's term becomes a pointer that its loop steps, which Peano folds into the access."""
        out = self.out
        if (pointer, terms) in self.walks:
            return self.walks[pointer, terms]
        name, step = terms[-1]
        if (loop := self.counters.get(name)) is None:
            distance = out.emit("binary", I32, "mul", self.values[name], word(step), depth=depth)
            return out.emit("offset", POINTER, "", self._walk(pointer, terms[:-1], depth), distance, depth=depth)
        walker = self.walks[pointer, terms] = out.fresh(POINTER)
        following = out.emit("offset", POINTER, "", walker, word(step), depth=loop)
        out.blocks[loop].phis.append(Phi(walker, self._walk(pointer, terms[:-1], loop - 1), following))
        return walker

    def _load(self, result: Value, address: Address, size: int) -> Typed:
        kind = _integers(result) if size >= CHUNK else Type(f"i{8 * size}")
        data = self.out.emit("load", kind, "", self._address(address), min(size, self.alignment))
        self.addresses[result.name] = address
        return data if size >= CHUNK else self.out.convert("zext", data, I32)

    # Pieces of vectors.

    def _words(self, x: Typed) -> Typed:
        return self.out.convert("bitcast", x, Type("i32", _bits(x) // 32))

    def _resize(self, x: Typed, bits: int, n: int = 0) -> Typed:
        """The nth piece of a vector, or the vector with undefined lanes after it."""
        if bits == _bits(x):
            return x
        x, kind = self._words(x), Type("i32", bits // 32)
        if self.table.moves_by_intrinsic:
            return self.out.call(f"{'ext' if bits < _bits(x) else 'set'}.I{bits}.I{_bits(x)}", kind, x, word(n))
        lanes = range(n * kind.lanes, (n + 1) * kind.lanes)
        return self.out.shuffle(x, Typed(x.type, "poison"), [i if i < _bits(x) // 32 else "poison" for i in lanes])

    def _join(self, low: Typed, high: Typed) -> Typed:
        bits, halves = 2 * _bits(low), (self._words(low), self._words(high))
        if self.table.moves_by_intrinsic:
            return self.out.call(f"concat.I{bits}.I{bits // 2}", Type("i32", bits // 32), *halves)
        return self.out.shuffle(halves[0], halves[1], range(bits // 32))

    def _splat(self, scalar: Typed, kind: Type) -> Typed:
        out = self.out
        if self.table.moves_by_intrinsic:
            return out.call(f"vbroadcast{kind.element[1:]}.I512", kind, scalar)
        lane = out.emit("insert", kind, "", Typed(kind, "poison"), out.convert("trunc", scalar, Type(kind.element)))
        return out.shuffle(lane, Typed(kind, "poison"), [0] * kind.lanes)

    def _fitted(self, value: Value, kind: Type) -> Typed:
        return self.out.convert("bitcast", self._resize(self.values[value.name], kind.bits), kind)

    # Operations.

    def _operate(self, step: Op) -> Typed:
        out, result, name, args = self.out, step.result, step.name, step.args
        kind = _integers(result)
        if name in ("and", "or") or (name in _NATIVE and result.lanes == 1):
            return out.emit("binary", kind, _NATIVE[name], *map(self._in_vector_register, args))
        if name == "constant":
            return self._get(args[0])
        if name == "address":
            assert isinstance(args[0], int)
            return out.convert("ptrtoint", self.walks[args[0], ()], I32)
        if name in _PREDICATES:
            return out.convert("zext", out.emit("binary", I1, f"icmp {_PREDICATES[name]}", *map(self._get, args)), I32)
        if name == "choose":
            return out.emit("select", I32, "", self._truth(args[0]), *map(self._get, args[1:]))
        if name == "leading_zeros":
            return out.call_declared("llvm.ctlz.i32", I32, self._get(args[0]), Typed(I1, "false"))
        if name == "splat":
            splat = self._splat(self._get(args[0]), kind)
            is_constant = isinstance(args[0], int) and args[0] != 0
            return self._hidden(splat) if is_constant and not self.table.moves_by_intrinsic else splat
        return self._on_vectors(step)

    def _on_vectors(self, step: Op) -> Typed:
        out, result, name, args = self.out, step.result, step.name, step.args
        kind, bits = _integers(result), 8 * result.dtype.itemsize
        x, y = next(arg for arg in args if isinstance(arg, Value) and arg.lanes > 1), args[-1]
        if name == "select":
            mask = self._get(args[0])
            mask = out.emit("insert", LONG_MASK, "", Typed(LONG_MASK, "zeroinitializer"), mask) if bits == 8 else mask
            return out.call(f"vsel{bits}", kind, self._get(y), self._get(x), mask)
        match name:
            case "view":
                return self.values[x.name]
            case "part" | "pad":
                return self._resize(self.values[x.name], kind.bits, y if isinstance(y, int) else 0)
            case "nibbles":
                return out.call(self.table.unpack.format(8, 4), kind, self._get(x), _sign(x))
            case "gather":
                return out.call(f"load.4x16.{'hi' if args[1] else 'lo'}", kind, self._get(x))
            case "first":
                return self._first(x)
            case "window":
                return out.call("vshift.I512.I512", WORDS, *self._pair(args), word(0), self._get(y))
            case "zip" | "unzip":
                assert isinstance(y, int)
                return out.call("vshuffle", WORDS, *self._pair(args), word(controls.shuffle_mode(name, bits // 8, y)))
            case "flip":
                return out.call("vshuffle", WORDS, *self._pair((x, x)), word(controls.FLIPS[bits // 8]))
            case "transpose":
                rows, columns, half = (arg for arg in args if isinstance(arg, int))
                mode = controls.TRANSPOSES[bits // 8, rows, columns] + half
                return out.call("vshuffle", WORDS, *self._pair(args), word(mode))
            case "repeat":
                group, count = (arg for arg in args if isinstance(arg, int))
                lanes = [group * count + lane % count for lane in range(kind.lanes)]
                return out.shuffle(self._in_vector_register(x), Typed(kind, "poison"), lanes)
            case "to_blocks":
                return out.call("v64accfloat.to.v64bfp16ebs8", BLOCK_FLOATS, self._get(x, self._accumulator(x)))
            case "widen" | "narrow":
                return self._convert(x, result, self._get(y))
        assert isinstance(y, Value)
        if name == "join":
            return self._join_values(result, x, y)
        return self._lane_by_lane(name, result, x, y)

    def _lane_by_lane(self, name: str, result: Value, x: Value, y: Value) -> Typed:
        """A sum, a difference, a comparison, a minimum or a maximum."""
        out, kind = self.out, _integers(result)
        if result.dtype == F32:
            pattern, operands, control = self.table.float_adder
            total = out.call(
                pattern.format(_NATIVE[name]), operands, *(self._fitted(v, operands) for v in (x, y)), word(control)
            )
            return self._resize(total, kind.bits)
        bits, compared = 8 * x.dtype.itemsize, (self._get(x), self._get(y), _sign(x))
        mask_type = LONG_MASK if bits == 8 else I32
        if name in ("add", "subtract"):
            subtracting = 0 if name == "add" else -1  # A bit for each lane.
            signs = f"<i32 {subtracting}, i32 {subtracting}>" if bits == 8 else str(subtracting)
            return out.call(f"vaddsub{bits}", kind, *compared[:2], Typed(mask_type, signs))
        if name == "less":
            mask = out.call(f"vlt{bits}", mask_type, *compared)
            return out.call("ext.I32.I64", I32, mask, word(0)) if bits == 8 else mask
        pair = out.call(f"{'vmin.ge' if name == 'minimum' else 'vmax.lt'}{bits}", (kind, mask_type), *compared)
        return out.emit("field", kind, "", pair, 0)

    def _hidden(self, x: Typed) -> Typed:
        """A copy that the optimiser takes for a new value."""
        words = self._words(x)
        return self.out.call("vshift.I512.I512", WORDS, words, words, word(0), word(0))

    def _in_vector_register(self, operand: Operand) -> Typed:
        x = self._get(operand)
        if isinstance(operand, int) or x not in self.out.from_accumulators:
            return x
        return self.out.convert("bitcast", self._hidden(x), _integers(operand))

    def _pair(self, args: Sequence[Operand]) -> list[Typed]:
        return [self._get(arg, WORDS) for arg in args[:2]]

    def _first(self, x: Value) -> Typed:
        out, kind = self.out, _integers(x)
        if self.table.moves_by_intrinsic:
            return out.call(f"vextract.elem{kind.element[1:]}.I512", I32, self._get(x), word(0), _sign(x))
        lane = out.emit("extract", Type(kind.element), "", self._in_vector_register(x))
        return out.convert("sext" if x.dtype.kind == "i" else "zext", lane, I32)

    def _join_values(self, result: Value, low: Value, high: Value) -> Typed:
        """Adjacent loads become one, which can go straight to an accumulator."""
        first, second = self.addresses.get(low.name), self.addresses.get(high.name)
        if first and low.nbytes >= REGISTER and second == Address(first.pointer, first.offset + low.nbytes):
            return self._load(result, first, result.nbytes)
        return self._join(self.values[low.name], self.values[high.name])

    def _convert(self, x: Value, result: Value, shift: Typed) -> Typed:
        out, lanes, widens = self.out, x.lanes, result.nbytes > x.nbytes
        short, wide = (x, result) if widens else (result, x)
        if wide.dtype.itemsize == 2:
            return out.call(self.table.unpack.format(16, 8), _integers(wide), self._get(x), _sign(x))
        kinds = [Type("bfloat", lanes) if short.dtype == BF16 else _integers(short), self._accumulator(wide)]
        source, target = kinds if widens else kinds[::-1]
        if is_float(x.dtype):
            name = f"v{lanes}bf16.to.v{lanes}accfloat" if widens else f"v{lanes}accfloat.to.v{lanes}bf16"
            return out.call(name, target, self._get(x, source))
        accumulator, vector = f"acc{8 * wide.dtype.itemsize}", f"I{8 * short.nbytes}"
        name = f"{accumulator}.v{lanes}.{vector}.ups" if widens else f"{vector}.v{lanes}.{accumulator}.srs"
        return out.call(name, target, self._get(x, source), shift, _sign(short))

    def _multiply_blocks(self, step: Multiply) -> Typed:
        assert step.acc
        out, total = self.out, self._get(step.acc)
        fields = [
            out.emit("field", kind, "", self.values[factor.name], position)
            for factor in (step.a, step.b)
            for position, kind in enumerate(BLOCK_FLOATS)
        ]
        control = word(controls.multiply_control(step))
        return out.call("BFP576.BFP576.ACC2048.mac.conf", total.type, *fields, total, control)

    def _multiply(self, step: Multiply) -> Typed:
        out, floats = self.out, step.a.dtype == BF16
        unit = self.table.float_multiplier if floats else self.table.integer_multiplier
        if step.a.nbytes > REGISTER:
            unit = WIDE_FLOAT_MULTIPLIER
        factors = [self.values[step.a.name], self.values[step.b.name]]
        if floats and step.a.nbytes < REGISTER:
            # The instruction adds the products of the upper halves to those of the lower.
            zeros = self._resize(self._splat(word(0), WORDS), 8 * CHUNK)
            factors = [self._join(factor, zeros) for factor in factors]
        args = [out.convert("bitcast", *pair) for pair in zip(factors, (unit.a, unit.b), strict=True)]
        if step.acc:
            name = unit.accumulating.format("msc" if step.subtracts else "mac")
            args.append(self._fitted(step.acc, unit.acc))
        else:
            name = unit.fresh.format("negmul" if step.subtracts else "mul")
        total = out.call(name, unit.acc, *args, word(controls.multiply_control(step)))
        return self._resize(total, 8 * step.result.nbytes)
