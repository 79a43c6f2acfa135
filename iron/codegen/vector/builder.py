"""Writing vector loops. Each value is computed once, in the outermost loop that has its operands."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from msgspec.structs import replace

from iron.codegen.dead_code import without_dead_code
from iron.codegen.vector.evaluate import SCALAR
from iron.ir.affine import Affine
from iron.ir.block_floats import BLOCK_FLOAT
from iron.ir.dtypes import INT32, DType, as_int32
from iron.ir.program import (
    REGISTER,
    Address,
    Call,
    Carry,
    Instruction,
    Load,
    Loop,
    Multiply,
    Op,
    Operand,
    OpName,
    Store,
    Value,
    uses,
)

Definition = Op | Multiply | Load


class Builder:
    """Collects the instructions of one function of the core's program."""

    def __init__(self) -> None:
        self._blocks: list[list[Instruction]] = [[]]
        self._depths: dict[str, int] = {}
        self._definitions: dict[str, Definition] = {}
        self._known: dict[object, Value] = {}
        self._numbers = count()
        self._epoch = 0
        """Changes wherever the destination's contents may."""

    @property
    def is_in_loop(self) -> bool:
        return len(self._blocks) > 1

    def finish(self, results: Sequence[Value] = ()) -> tuple[Instruction, ...]:
        return without_dead_code(self._blocks[0], results)

    def fresh(self, dtype: DType, lanes: int, depth: int = 0) -> Value:
        value = Value(f"v{next(self._numbers)}", dtype, lanes)
        self._depths[value.name] = depth
        return value

    def _define(self, key: object, dtype: DType, lanes: int, make: Callable[[Value], Definition]) -> Value:
        if result := self._known.get((key, dtype, lanes)):
            return result
        result = self._known[key, dtype, lanes] = self.fresh(dtype, lanes)
        step = self._definitions[result.name] = make(result)
        depth = max([0, *map(self._depths.__getitem__, uses(step))])
        if isinstance(step, Load) and step.address.pointer == 0:
            depth = len(self._blocks) - 1
        self._depths[result.name] = depth
        self._blocks[depth].append(step)
        return result

    def op(self, name: OpName, dtype: DType, lanes: int, *args: Operand) -> Value:
        return self._define((name, args), dtype, lanes, lambda result: Op(result, name, args))

    def multiply(
        self,
        like: tuple[DType, int],
        a: Value,
        b: Value,
        acc: Value | None = None,
        shape: tuple[int, int, int] | None = None,
        subtracts: bool = False,
    ) -> Value:
        operands = a, b, acc, shape, subtracts
        return self._define(operands, *like, lambda result: Multiply(result, *operands))

    def call(self, routine: str, args: Sequence[Value], like: Value) -> Value:
        """What a shared routine gives for some vectors, which are passed a register at a time."""
        operands = tuple(register for arg in args for register in self.registers(arg))
        if (routine, operands) not in self._known:
            depth = max(self._depths[operand.name] for operand in operands)
            results = tuple(self.fresh(like.dtype, register.lanes, depth) for register in self.registers(like))
            self._blocks[depth].append(Call(results, routine, (), operands))
            self._known[routine, operands] = self.assemble(results, like.lanes)
        return self._known[routine, operands]

    def load(self, address: Address, dtype: DType, lanes: int) -> Value:
        key = address, lanes * dtype.itemsize, address.pointer == 0 and self._epoch
        return self._define(key, INT32 if lanes == 1 else dtype, lanes, lambda result: Load(result, *key[:2]))

    def store(self, value: Value, address: Address, size: int) -> None:
        self._blocks[-1].append(Store(value, address, size))
        self._epoch += 1

    def loop(
        self, trips: int, body: Callable[[Affine, Sequence[Value]], Sequence[Value]], firsts: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """`body(counter, carried)` gives the values to carry on. Returns those of the last trip."""
        if trips < 2:
            return body(Affine(), firsts) if trips else firsts
        depth = len(self._blocks)
        self._blocks.append([])
        self._epoch += 1
        counter, insides = self.fresh(INT32, 1, depth), [self.fresh(v.dtype, v.lanes, depth) for v in firsts]
        nexts = body(Affine.of(counter.name), insides)
        groups = [list(self._carries(*values)) for values in zip(insides, firsts, nexts, strict=True)]
        carries = tuple(carry for group in groups for carry in group)
        inner = self._blocks.pop()
        self._blocks[-1].append(Loop(counter, trips, carries, tuple(inner)))
        self._epoch += 1
        return [self.join(*(carry.after for carry in group)) for group in groups]

    def _carries(self, inside: Value, first: Value, following: Value) -> Iterator[Carry]:
        """A value that is computed in halves is carried in halves."""
        block, outside = self._blocks[-1], len(self._blocks) - 2
        if not (halves := self.made_by(following, "join")) or following.nbytes <= REGISTER:
            yield Carry(inside, first, following, self.fresh(inside.dtype, inside.lanes, outside))
            return
        lanes = inside.lanes // 2
        parts = [self.part(inside, n, lanes) for n in (0, 1)]
        block[:] = [step for step in block if not (isinstance(step, Op) and step.result in parts)]
        block.insert(0, Op(inside, "join", tuple(parts)))
        for n, half in enumerate(halves):
            yield Carry(parts[n], self.part(first, n, lanes), half, self.fresh(inside.dtype, lanes, outside))

    # What is known of a value.

    def definition(self, value: Value) -> Definition | None:
        """Looks through a change of sign."""
        source = self.made_by(value, "view")
        return self._definitions.get((source[0] if source and source[0].lanes == value.lanes else value).name)

    def made_by(self, value: Value, name: OpName) -> list[Value]:
        """The vector operands of the operation that gives a value, if it is of that kind."""
        step = self._definitions.get(value.name)
        if isinstance(step, Op) and step.name == name:
            return [a for a in step.args if isinstance(a, Value) and a.lanes > 1]
        return []

    def splatted(self, value: Value) -> Operand | None:
        """The scalar that fills every lane."""
        step = self._definitions.get(value.name)
        if not isinstance(step, Op) or step.name == "splat":
            return step.args[0] if isinstance(step, Op) else None
        sources = set(self.made_by(value, "join") or self.made_by(value, "part"))
        return self.splatted(sources.pop()) if len(sources) == 1 else None

    # Scalars.

    def scalar(self, name: OpName, a: Operand, b: Operand) -> Operand:
        if isinstance(a, int) and isinstance(b, int):
            return as_int32(SCALAR[name](a, b))
        return a if b == {"and": -1, "multiply": 1}.get(name, 0) else self.op(name, INT32, 1, a, b)

    def index(self, index: Affine) -> Operand:
        total: Operand = index.const
        for name, coefficient in sorted(index.terms, key=lambda term: self._depths[str(term[0])]):
            total = self.scalar("add", self.scalar("multiply", Value(str(name), INT32, 1), coefficient), total)
        return total

    # Renaming, which folds away wherever it can.

    def splat(self, scalar: Operand, dtype: DType, lanes: int) -> Value:
        scalar = as_int32(scalar % (1 << 8 * dtype.itemsize)) if isinstance(scalar, int) else scalar
        register = self.op("splat", dtype, REGISTER // dtype.itemsize, scalar)
        return self.assemble([register] * max(lanes // register.lanes, 1), lanes)

    def view(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        lanes = x.nbytes // dtype.itemsize
        if (scalar := self.splatted(x)) is not None and (lanes == x.lanes or scalar == 0):
            return self.splat(scalar, dtype, lanes)
        if halves := self.made_by(x, "join"):
            return self.join(*(self.view(half, dtype) for half in halves))
        source = self.made_by(x, "view")
        return self.view(source[0], dtype) if source else self.op("view", dtype, lanes, x)

    def part(self, x: Value, n: int, lanes: int) -> Value:
        if lanes == x.lanes:
            return x
        if halves := self.made_by(x, "join") or self.made_by(x, "pad") * 2:
            half, n = divmod(n, x.lanes // 2 // lanes)
            return self.part(halves[half], n, lanes)
        if source := self.made_by(x, "view"):
            return self.view(self.part(source[0], n, lanes * source[0].lanes // x.lanes), x.dtype)
        return self.op("part", x.dtype, lanes, x, n)

    def _whole(self, x: Value, n: int) -> Value | None:
        """The value of which this is the nth half."""
        source = self.made_by(x, "view")
        step = self._definitions.get((source[0] if source else x).name)
        if not (isinstance(step, Op) and step.name == "part" and step.args[1] == n):
            return None
        (whole,) = self.made_by(step.result, "part")
        return self.view(whole, x.dtype) if whole.nbytes == 2 * x.nbytes else None

    def join(self, *parts: Value) -> Value:
        if len(parts) == 1:
            return parts[0]
        low, high = self.join(*parts[: len(parts) // 2]), self.join(*parts[len(parts) // 2 :])
        whole = self._whole(low, 0)
        return (
            whole if whole and whole == self._whole(high, 1) else self.op("join", low.dtype, 2 * low.lanes, low, high)
        )

    def pad(self, x: Value) -> Value:
        return self._whole(x, 0) or self.op("pad", x.dtype, 2 * x.lanes, x)

    def pieces(self, x: Value, lanes: int) -> list[Value]:
        return [self.part(x, n, min(lanes, x.lanes)) for n in range(max(x.lanes // lanes, 1))]

    def registers(self, x: Value) -> list[Value]:
        if x.nbytes == REGISTER:
            return [x]
        return [self.pad(x)] if x.nbytes < REGISTER else self.pieces(x, REGISTER // x.dtype.itemsize)

    def assemble(self, parts: Sequence[Value], lanes: int) -> Value:
        return self.part(self.join(*parts), 0, lanes)

    # Vectors of any size, a register at a time.

    def lanewise(self, name: OpName, a: Value, b: Value) -> Value:
        pairs = zip(self.registers(a), self.registers(b), strict=True)
        return self.assemble([self.op(name, x.dtype, x.lanes, x, y) for x, y in pairs], a.lanes)

    def window(self, a: Value, b: Value, start: Operand) -> Value:
        return a if start == 0 else self.op("window", a.dtype, a.lanes, a, b, start)

    def unzip(self, x: Value, odd: int) -> Value:
        registers = self.registers(x)
        pairs = zip(registers[::2], registers[1::2] or registers, strict=True)
        return self.assemble([self.op("unzip", a.dtype, a.lanes, a, b, odd) for a, b in pairs], x.lanes // 2)

    def to_blocks(self, x: Value) -> Value:
        """Block floats cannot be spilled, so they are made where they are used and never before a loop."""
        result = self.fresh(BLOCK_FLOAT, x.lanes, len(self._blocks) - 1)
        self._blocks[-1].append(Op(result, "to_blocks", (x,)))
        return result

    def transpose(self, x: Value, rows: int, columns: int) -> Value:
        """Of a matrix in one register or two."""
        registers = self.registers(x)
        a, b = registers[0], registers[-1]
        return self.join(
            *(self.op("transpose", x.dtype, a.lanes, a, b, rows, columns, n) for n in range(len(registers)))
        )

    def twice(self, x: Value) -> Value:
        """Two copies of a register. A second load is cheaper than a move, which needs the unit that shuffles."""
        step = self._definitions.get(x.name)
        if not isinstance(step, Load):
            return self.join(x, x)
        return self.join(x, self._define(("again", x), x.dtype, x.lanes, lambda result: replace(step, result=result)))

    def zip(self, even: Value, odd: Value) -> Value:
        pairs = zip(self.registers(even), self.registers(odd), strict=True)
        parts = [self.op("zip", a.dtype, a.lanes, a, b, half) for a, b in pairs for half in (0, 1)]
        return self.assemble(parts, 2 * even.lanes)
