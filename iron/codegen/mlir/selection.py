"""A main function as MLIR operations, in forms whose meaning aiecc leaves alone.

Every scalar is an i32. aiecc turns `arith.shrsi` into an instruction that rounds in the core's current mode, so that
shift is spelled with others. A core's own buffers and locks are written as `$symbol`, for the caller to fill in.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from iron.codegen.mlir.types import buffer_type, element_type, stored_as
from iron.ir import program as ir
from iron.ir.affine import Affine
from iron.ir.dtypes import INT64, DType, as_int32, is_float

_BINARY = {
    "add": "arith.addi",
    "subtract": "arith.subi",
    "multiply": "arith.muli",
    "and": "arith.andi",
    "or": "arith.ori",
    "xor": "arith.xori",
    "shift_left": "arith.shli",
    "shift_right_logical": "arith.shrui",
}
_PREDICATES = {"is_equal": "eq", "is_unequal": "ne", "is_less": "slt", "is_below": "ult"}
_CASCADE = "vector<16xi32>"

Linker = Callable[[str, tuple[str, ...]], str]
"""Gives the symbol of one of the core's functions, when it is called with arguments of these types."""


class MlirLine(NamedTuple):
    """One MLIR operation."""

    form: str
    """Which line of `templates/core.mlir.j2` prints it."""
    results: tuple[str, ...]
    name: str
    operands: tuple[str, ...]
    types: tuple[str, ...]
    region: "Region | None" = None


class Region(NamedTuple):
    """The body of a loop or a branch."""

    lines: list[MlirLine]
    arguments: tuple[str, ...]
    """The values that a loop carries, by their names inside it."""
    firsts: tuple[str, ...]
    """What they start as; or what a branch gives when it is skipped."""
    yields: tuple[str, ...]


class _Memref(NamedTuple):
    name: str
    dtype: DType
    type: str


def select(main: ir.Function, linker: Linker, declared: Mapping[str, Sequence[str]]) -> list[MlirLine]:
    """`declared` has the types of the arguments of each C++ function."""
    selector = _Selector(linker, declared)
    body = selector.block(main.body)
    return selector.constants + body


class _Selector:
    def __init__(self, linker: Linker, declared: Mapping[str, Sequence[str]]) -> None:
        self.linker, self.declared = linker, declared
        self.constants: list[MlirLine] = []
        self._constant_names: dict[tuple[object, str], str] = {}
        self._lines: list[MlirLine] = []
        self._names: dict[str, str] = {}
        self._conditions: dict[str, str] = {}
        """The i1 behind each i32 that a comparison gave."""
        self._memrefs: dict[int, _Memref] = {}
        self._numbers = count()

    def _fresh(self) -> str:
        return f"%{next(self._numbers)}"

    def _define(self, values: Sequence[ir.Value]) -> tuple[str, ...]:
        self._names.update((value.name, self._fresh()) for value in values)
        return self._get(*values)

    def _get(self, *operands: ir.Operand) -> tuple[str, ...]:
        return tuple(self._constant(x) if isinstance(x, int) else self._names[x.name] for x in operands)

    def _constant(self, number: int, kind: str = "i32") -> str:
        if (number, kind) not in self._constant_names:
            name = self._constant_names[number, kind] = self._fresh()
            self.constants.append(MlirLine("op", (name,), "arith.constant", (str(as_int32(number)),), (kind,)))
        return self._constant_names[number, kind]

    def _do(self, form: str, name: str, operands: Sequence[str], *types: str) -> None:
        self._lines.append(MlirLine(form, (), name, tuple(operands), types))

    def _value(self, form: str, name: str, operands: Sequence[str], *types: str) -> str:
        self._lines.append(MlirLine(form, (self._fresh(),), name, tuple(operands), types))
        return self._lines[-1].results[0]

    def _op(self, name: str, *operands: str, kind: str = "i32") -> str:
        return self._value("op", name, operands, kind)

    def _convert(self, name: str, operand: str, source: str, target: str) -> str:
        return operand if source == target else self._value("convert", name, [operand], source, target)

    def _as_index(self, word: str) -> str:
        return self._convert("arith.index_cast", word, "i32", "index")

    def _condition(self, word: str) -> str:
        return self._conditions.get(word) or self._op("arith.cmpi ne,", word, self._constant(0))

    def block(self, body: Sequence[ir.Instruction]) -> list[MlirLine]:
        outer, self._lines = self._lines, []
        for step in body:
            self._instruction(step)
        inner, self._lines = self._lines, outer
        return inner

    def _instruction(self, step: ir.Instruction) -> None:
        match step:
            case ir.Op(result, name, args):
                self._names[result.name] = self._operate(name, *self._get(*args))
            case ir.Load(result, address):
                self._names[result.name] = self._load(result, self._memrefs[address.pointer], address.offset)
            case ir.Store(value, address):
                self._store(value, self._memrefs[address.pointer], address.offset)
            case ir.Loop() | ir.Forever():
                self._loop(step)
            case ir.If(condition, merges, body):
                test, skipped = self._condition(*self._get(condition)), self._get(*(m.skipped for m in merges))
                region = Region(self.block(body), (), skipped, self._get(*(merge.taken for merge in merges)))
                self._lines.append(MlirLine("if", self._define([m.after for m in merges]), "", (test,), (), region))
            case ir.Halt():
                self._loop(ir.Forever((), ()))
            case ir.Call():
                self._call(step)
            case ir.ExternalCall(function, arguments):
                pairs = zip(arguments, self.declared[function], strict=True)
                names = [self._external_argument(argument, kind) for argument, kind in pairs]
                self._do("call", function, names, *self.declared[function])
            case ir.Point():
                self._point(step)
            case ir.LockOperation(action, lock, units):
                verb = "AcquireGreaterEqual" if action == "acquire" else "Release"
                self._do("lock", verb, [f"${lock}", *self._get(units)])
            case ir.CascadeGet(result):
                self._names[result.name] = self._value("get_cascade", "", (), _CASCADE)
            case ir.CascadePut(value):
                self._do("put_cascade", "", self._get(value), _CASCADE)
            case ir.FifoAcquire() | ir.FifoRelease():
                self._object_fifo(step)
            case ir.Multiply():
                raise AssertionError("a main function has no vector arithmetic")

    def _operate(self, name: str, *args: str) -> str:
        if name == "constant":
            return args[0]
        if name == "choose":
            return self._op("arith.select", self._condition(args[0]), *args[1:])
        if name in _PREDICATES:
            condition = self._op(f"arith.cmpi {_PREDICATES[name]},", *args)
            word = self._convert("arith.extui", condition, "i1", "i32")
            self._conditions[word] = condition
            return word
        if name == "shift_right":
            x, places = args
            flip = self._op("arith.subi", self._constant(0), self._op("arith.shrui", x, self._constant(31)))
            return self._op("arith.xori", self._op("arith.shrui", self._op("arith.xori", x, flip), places), flip)
        return self._op(_BINARY[name], *args)

    def _loop(self, loop: ir.Loop | ir.Forever) -> None:
        firsts = self._get(*(carry.first for carry in loop.carries))
        insides = self._define([carry.inside for carry in loop.carries])
        if isinstance(loop, ir.Loop):
            form, operands = "for", (*self._define([loop.counter]), *self._get(0, loop.trips, 1))
        else:
            form, operands = "forever", (self._constant(1, "i1"), *(self._fresh() for _ in firsts))
        region = Region(self.block(loop.body), insides, firsts, self._get(*(carry.next for carry in loop.carries)))
        self._lines.append(MlirLine(form, self._define([c.after for c in loop.carries]), "", operands, (), region))

    # Memory.

    def _point(self, point: ir.Point) -> None:
        kind, slots = buffer_type(point.nbytes, point.dtype), [f"${symbol}" for symbol in point.buffers]
        if isinstance(point.index, int):
            name = slots[point.index]
        else:
            name = self._value("choose", self._as_index(*self._get(point.index)), slots, kind)
        self._memrefs[point.pointer] = _Memref(name, stored_as(point.dtype), kind)

    def _object_fifo(self, step: ir.FifoAcquire | ir.FifoRelease) -> None:
        request = "Produce" if step.produces else "Consume", str(step.count)
        if isinstance(step, ir.FifoRelease):
            self._do("fifo_release", f"${step.fifo}", request)
            return
        kind = buffer_type(step.nbytes, step.dtype)
        held = self._value("fifo_acquire", f"${step.fifo}", request, kind)
        for position, pointer in enumerate(step.pointers, step.count - len(step.pointers)):
            self._memrefs[pointer] = _Memref(self._value("fifo_object", held, [str(position)], kind), step.dtype, kind)

    def _sum(self, offset: Affine) -> str:
        total = self._constant(offset.const) if offset.const or not offset.terms else None
        for name, factor in offset.terms:
            term = self._names[str(name)]
            if factor != 1:
                term = self._op("arith.muli", term, self._constant(factor))
            total = self._op("arith.addi", total, term) if total else term
        assert total
        return total

    def _element(self, memref: _Memref, offset: Affine) -> tuple[str, str]:
        return memref.name, self._as_index(self._sum(offset // memref.dtype.itemsize))

    def _load(self, result: ir.Value, memref: _Memref, offset: Affine) -> str:
        element, bits = element_type(memref.dtype), f"i{8 * memref.dtype.itemsize}"
        if result.lanes > 1:
            vector = f"vector<{result.nbytes // memref.dtype.itemsize}x{element}>"
            loaded = self._value("vector_load", "", self._element(memref, offset), memref.type, vector)
            return self._convert("vector.bitcast", loaded, vector, _CASCADE)
        loaded = self._value("load", "", self._element(memref, offset), memref.type)
        return self._convert("arith.extui", self._convert("arith.bitcast", loaded, element, bits), bits, "i32")

    def _store(self, value: ir.Value, memref: _Memref, offset: Affine) -> None:
        (name,) = self._get(value)
        if value.lanes > 1:
            vector = f"vector<{value.nbytes // memref.dtype.itemsize}x{element_type(memref.dtype)}>"
            stored = self._convert("vector.bitcast", name, _CASCADE, vector)
            self._do("vector_store", "", [stored, *self._element(memref, offset)], memref.type, vector)
        else:
            self._do("store", "", [self._typed(name, memref.dtype), *self._element(memref, offset)], memref.type)

    def _typed(self, word: str, dtype: DType) -> str:
        """The low bits of a word, in the MLIR type of an element."""
        bits = f"i{8 * dtype.itemsize}"
        narrow = self._convert("arith.trunci", word, "i32", bits)
        return self._convert("arith.bitcast", narrow, bits, element_type(dtype)) if is_float(dtype) else narrow

    # Calls.

    def _call(self, call: ir.Call) -> None:
        """MLIR cannot move a pointer, so each is passed as its buffer and an offset in bytes."""
        operands, types = [], []
        for address in call.pointers:
            memref = self._memrefs[address.pointer]
            operands += [memref.name, self._sum(address.offset)]
            types += [memref.type, "i32"]
        operands += self._get(*call.scalars)
        types += ["i32"] * len(call.scalars)
        symbol = self.linker(call.function, tuple(types))
        self._lines.append(MlirLine("call", self._define(call.results), symbol, tuple(operands), tuple(types)))

    def _external_argument(self, argument: int | ir.TypedScalar, kind: str) -> str:
        if isinstance(argument, int):
            name, _, own = self._memrefs[argument]
            return name if own == kind else self._value("shorten", "", [name], own, kind)
        words = self._get(*argument.words)
        if argument.dtype != INT64:
            return self._typed(words[0], argument.dtype)
        low, high = (self._convert("arith.extui", word, "i32", "i64") for word in words)
        upper = self._op("arith.shli", high, self._constant(32, "i64"), kind="i64")
        return self._op("arith.ori", low, upper, kind="i64")
