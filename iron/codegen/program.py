"""A core's whole program: its endless loop, its locks and buffer rotation, and its arithmetic."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple, assert_never

from iron.codegen.code import Code, Instruction, element_type
from iron.codegen.scalar import ScalarLoops, buffer_type
from iron.device.tiles import CASCADE_BYTES
from iron.ir.dtypes import INT32
from iron.ir.kernel import Acquire, Call, Kernel, Let, Loop, Operand, Release, Require, Stmt, Store, When, own_buffers
from iron.ir.physical import CoreImage
from iron.ir.program import Invocation

Calls = Mapping[Stmt, tuple[str, Invocation]]
"""The statements that are vector functions, with the name of each."""


class Ring(NamedTuple):
    slots: int
    """0 for an `aie.objectfifo`, whose buffers and locks aiecc makes."""
    first: int
    cascade: bool


class Signature(NamedTuple):
    """All that a program depends on. It refers to a core's own things by the `$names` of `symbols`."""

    kernel: Kernel
    rings: tuple[Ring, ...]
    gated: bool
    loops: bool


def signature_of(core: CoreImage) -> Signature:
    rings = tuple(Ring(len(port.slots), port.first, port.acquire is None) for port in core.ports)
    return Signature(core.kernel, rings, core.gate is not None, core.loops)


def symbols(core: CoreImage) -> dict[str, object]:
    """The buffer or lock behind each `$name`."""
    named: dict[str, object] = {"gate": core.gate} | {f"buffer{n}": storage for n, storage in core.storage.items()}
    for number, port in enumerate(core.ports):
        named |= {f"acquire{number}": port.acquire, f"release{number}": port.release}
        named |= {f"slot{number}_{i}": slot for i, slot in enumerate(port.slots)}
        named[f"fifo{number}"] = not port.slots and port.fifo
    return {name: thing for name, thing in named.items() if thing}


def argument_types(call: Call, kernel: Kernel) -> tuple[str, ...]:
    return tuple(
        buffer_type(kernel.buffers[arg.ref.buffer]) if isinstance(arg, Operand) else element_type(arg.dtype)
        for arg in call.args
    )


def vector_types(invocation: Invocation, kernel: Kernel) -> tuple[str, ...]:
    """Each pointer is passed as a buffer and an offset."""
    pointers = [kind for p in invocation.pointers for kind in (buffer_type(kernel.buffers[p.buffer]), "i32")]
    return (*pointers, *["i32"] * len(invocation.scalars))


def core_program(signature: Signature, calls: Calls) -> list[Instruction]:
    return _Program(signature, calls).code.instructions


def _sliding_ports(body: Sequence[Stmt], held: Counter[int]) -> set[int]:
    """Ports on which a loop or a branch changes how many objects are held, so that the core must count."""
    sliding = set()
    for stmt in body:
        if isinstance(stmt, Acquire):
            held[stmt.port] = max(held[stmt.port], stmt.count)
        elif isinstance(stmt, Release):
            held[stmt.port] -= stmt.count
        elif isinstance(stmt, Loop | When):
            sliding |= _sliding_ports(stmt.body, inner := held.copy())
            sliding |= {port for port in inner if inner[port] != held[port]}
    return sliding


class _Program:
    def __init__(self, signature: Signature, calls: Calls) -> None:
        self.code = code = Code()
        self.calls = calls
        self.kernel, self.rings = signature.kernel, signature.rings
        self.memrefs = {number: f"$buffer{number}" for number in own_buffers(self.kernel)}
        self.arithmetic = ScalarLoops(code, self.kernel.buffers, self.memrefs)
        self.heads = {port: self._counter(ring.first) for port, ring in enumerate(self.rings) if ring.slots > 1}
        self.counters = {port: self._counter(0) for port in sorted(_sliding_ports(self.kernel.body, Counter()))}
        self.held: Counter[int] = Counter()
        with code.region("forever", code.constant(1, "i1"), closer="end_forever") if signature.loops else nullcontext():
            if signature.gated:
                code.do("lock", "AcquireGreaterEqual", ("$gate", self._int(1)))
            self._block(self.kernel.body)

    def _int(self, value: int) -> str:
        return self.code.constant(value, "i32")

    def _counter(self, start: int) -> str:
        variable = self.code.variable("i32")
        self.code.set(variable, "i32", self._int(start))
        return variable

    def _block(self, body: Sequence[Stmt]) -> None:
        code, arithmetic = self.code, self.arithmetic
        for stmt in body:
            match stmt:
                case Let(name, value):
                    arithmetic.scalars[name] = arithmetic.value(value), value.dtype
                case Store() | Loop() if stmt in self.calls:
                    self._invoke(*self.calls[stmt])
                case Store():
                    arithmetic.store(stmt)
                case Acquire(port) | Release(port) if not self.rings[port].slots:
                    self._object_fifo(stmt)
                case Acquire():
                    self._acquire(stmt)
                case Release():
                    self._release(stmt)
                case Call():
                    self._call(stmt)
                case Loop(variable, trips, inner):
                    with code.loop(arithmetic.index(trips) if trips.terms else trips.const) as counter:
                        arithmetic.scalars[variable] = counter, INT32
                        self._block(inner)
                case When(condition, inner):
                    with code.region("if", arithmetic.value(condition)):
                        self._block(inner)
                case Require():
                    pass
                case _:
                    assert_never(stmt)

    def _object_fifo(self, stmt: Acquire | Release) -> None:
        code, fifo = self.code, f"$fifo{stmt.port}"
        request = "Produce" if self.kernel.produces[stmt.port] else "Consume", str(stmt.count)
        if isinstance(stmt, Release):
            code.do("fifo_release", fifo, request)
            return
        kind = buffer_type(next(buffer for buffer in self.kernel.buffers if buffer.port == stmt.port))
        held = code.value("fifo_acquire", fifo, request, kind)
        for position, number in enumerate(stmt.objects, stmt.count - len(stmt.objects)):
            self.memrefs[number] = code.value("fifo_object", held, (str(position),), kind)

    def _slot_after(self, port: int, steps: int) -> str:
        code, slots = self.code, self._int(self.rings[port].slots)
        head = code.get(self.heads[port], "i32")
        if not steps:
            return head
        ahead = code.op("arith.addi", "i32", head, self._int(steps))
        return code.select(
            "i32", code.compare("slt", "i32", ahead, slots), ahead, code.op("arith.subi", "i32", ahead, slots)
        )

    def _top_up(self, port: int, count: str) -> None:
        if not self.rings[port].cascade:
            self.code.do("lock", "AcquireGreaterEqual", (f"$acquire{port}", count))
        elif not self.kernel.produces[port]:
            self._cascade(port)

    def _acquire(self, stmt: Acquire) -> None:
        code, port = self.code, stmt.port
        if port in self.counters:
            missing = code.op("arith.subi", "i32", self._int(stmt.count), code.get(self.counters[port], "i32"))
            # An operand of 0 would mean "wait until the lock equals 0".
            with code.region("if", code.compare("sgt", "i32", missing, self._int(0))):
                self._top_up(port, missing)
                code.set(self.counters[port], "i32", self._int(stmt.count))
        elif stmt.count > self.held[port]:
            self._top_up(port, self._int(stmt.count - self.held[port]))
            self.held[port] = stmt.count
        slots = tuple(f"$slot{port}_{i}" for i in range(self.rings[port].slots))
        for position, number in enumerate(stmt.objects, stmt.count - len(stmt.objects)):
            self.memrefs[number] = slots[0]
            if port in self.heads:
                slot = code.convert("arith.index_cast", self._slot_after(port, position), "i32", "index")
                self.memrefs[number] = code.value("choose", slot, slots, buffer_type(self.kernel.buffers[number]))

    def _release(self, stmt: Release) -> None:
        code, port = self.code, stmt.port
        if not self.rings[port].cascade:
            code.do("lock", "Release", (f"$release{port}", self._int(stmt.count)))
        elif self.kernel.produces[port]:
            self._cascade(port)
        if port in self.heads:
            code.set(self.heads[port], "i32", self._slot_after(port, stmt.count))
        if port in self.counters:
            code.set(
                self.counters[port],
                "i32",
                code.op("arith.subi", "i32", code.get(self.counters[port], "i32"), self._int(stmt.count)),
            )
        self.held[port] -= stmt.count

    def _cascade(self, port: int) -> None:
        code, buffer = self.code, next(buffer for buffer in self.kernel.buffers if buffer.port == port)
        lanes, words = CASCADE_BYTES // buffer.dtype.itemsize, "vector<16xi32>"
        types = buffer_type(buffer), f"vector<{lanes}x{element_type(buffer.dtype)}>"
        with code.loop(buffer.size // lanes) as counter:
            at = code.convert(
                "arith.index_cast", code.op("arith.muli", "i32", counter, self._int(lanes)), "i32", "index"
            )
            if self.kernel.produces[port]:
                value = code.value("vector_load", "", (f"$slot{port}_0", at), *types)
                code.do("put_cascade", "", (code.convert("vector.bitcast", value, types[1], words),), words)
            else:
                value = code.convert("vector.bitcast", code.value("get_cascade", "", (), words), words, types[1])
                code.do("vector_store", "", (value, f"$slot{port}_0", at), *types)

    def _invoke(self, name: str, invocation: Invocation) -> None:
        arithmetic = self.arithmetic
        operands = [x for p in invocation.pointers for x in (self.memrefs[p.buffer], arithmetic.index(p.offset))]
        operands += map(arithmetic.word, invocation.scalars)
        self.code.do("call", name, tuple(operands), *vector_types(invocation, self.kernel))

    def _call(self, call: Call) -> None:
        arithmetic = self.arithmetic
        operands = tuple(
            self.memrefs[arg.ref.buffer]
            if isinstance(arg, Operand)
            else arithmetic.change_form(arithmetic.value(arg), arg.dtype, to_memory=True)
            for arg in call.args
        )
        self.code.do("call", call.function.name, operands, *argument_types(call, self.kernel))
