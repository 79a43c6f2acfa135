"""A core's whole program: its endless loop, its locks and buffer rotation, its branches and scalars, and its calls.

In goes a kernel with a plan for its statements, and the little that placement decides about its FIFOs. Out comes a
`CoreProgram`, which names buffers and locks by symbols, so that every core with the same signature shares it.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import assert_never

from iron.codegen.machine.objects.linking import STATICS
from iron.codegen.scalar import integers, routines
from iron.codegen.scalar.arithmetic import Element, to_bits
from iron.codegen.scalar.elements import ElementWriter, Start, byte_offset, words_of
from iron.codegen.scalar.indices import IndexWriter, Variable
from iron.codegen.scalar.words import ANY_WORD, Word
from iron.codegen.terms import Span
from iron.codegen.vector.lifting import requirements
from iron.device.tiles import CASCADE_BYTES, CORE
from iron.ir import program as ir
from iron.ir.affine import Affine
from iron.ir.dtypes import INT32, INT64
from iron.ir.kernel import (
    Acquire,
    Buffer,
    Call,
    Expr,
    IndexValue,
    Let,
    Loop,
    Operand,
    Ref,
    Release,
    Require,
    Scalar,
    Stmt,
    Store,
    When,
    own_buffers,
    walk,
)
from iron.ir.physical import CoreImage, CoreSignature, Lock, Storage

GATE = "gate"
"""The symbol of the lock that the control code sets once a launch's parameters are written."""
DONE = "done"
"""The symbol of the lock that tells the control code that the body has ended."""
_LEAST_INDEX = -(2**63)


def symbols(core: CoreImage) -> dict[str, Storage | Lock | str]:
    """The buffer, the lock or the name of the `aie.objectfifo` behind each symbol of a core's program."""
    named: dict[str, Storage | Lock | str | None] = {GATE: core.gate, DONE: core.done}
    named |= {f"buffer{number}": storage for number, storage in core.storage.items()}
    if core.kernel.statics is not None:
        named[STATICS] = core.storage[core.kernel.statics]
    for number, port in enumerate(core.ports):
        named |= {f"acquire{number}": port.acquire, f"release{number}": port.release}
        named |= {f"slot{number}_{i}": slot for i, slot in enumerate(port.slots)}
        named[f"fifo{number}"] = None if port.slots else port.fifo
    return {name: thing for name, thing in named.items() if thing}


def function_names(plan: ir.Plan) -> dict[ir.Function, str]:
    """A name for each distinct function of a plan."""
    names: dict[ir.Function, str] = {}
    for stmt, invocation in plan.calls.items():
        names.setdefault(invocation.function, f"{'scalar' if stmt in plan.scalar else 'vector'}.{len(names)}")
    return names


@lru_cache(maxsize=256)
def core_program(
    signature: CoreSignature, plan: ir.Plan, target: ir.VectorUnit, runtime: tuple[str, ...] = ()
) -> ir.CoreProgram:
    """`runtime` names the routines that C++ kernels call."""
    names = function_names(plan)
    main = ir.Function(0, (), None, _Main(signature, plan, names).writer.finish(), ordered=True)
    planned = {name: function for function, name in names.items()}
    functions = {name: routines.function_of(name, target) for name in runtime}
    callers = [main, *functions.values()]
    while callers:
        for step in ir.walk(callers.pop().body):
            if isinstance(step, ir.Call) and step.function not in functions:
                functions[step.function] = planned.get(step.function) or routines.function_of(step.function, target)
                callers.append(functions[step.function])
    return ir.CoreProgram(main, functions, plan)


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


class _Main(ElementWriter):
    def __init__(self, signature: CoreSignature, plan: ir.Plan, names: Mapping[ir.Function, str]) -> None:
        super().__init__(signature.kernel.buffers)
        self.kernel, self.rings, self.plan, self.names = signature.kernel, signature.rings, plan, names
        self.sources = {id(stmt): position for position, stmt in enumerate(walk(self.kernel.body))}
        self.variables: dict[str, Variable] = {}
        self.indices = IndexWriter(self.writer, self.variables)
        self.pointers: dict[int, int] = {}
        """The pointer that stands for each buffer of the kernel at the moment."""
        self._pointer_numbers = count()
        self.heads = {port: self.writer.word(ring.first) for port, ring in enumerate(self.rings) if ring.slots > 1}
        """For each ring that rotates, the slot of the oldest object that is held, or else of the next."""
        self.held = {port: self.writer.word(0) for port in range(len(self.rings))}
        self.sliding = _sliding_ports(self.kernel.body, Counter())
        for number in own_buffers(self.kernel):
            self.pointers[number] = self._point([f"buffer{number}"], self.writer.word(0), self.buffers[number])

        def launch(_: Word) -> None:
            if signature.gated:
                self.writer.emit(ir.LockOperation("acquire", GATE, 1))
            self._block(self.kernel.body)
            if self.kernel.signals_end:
                self.writer.emit(ir.LockOperation("release", DONE, 1))

        if signature.loops:
            self.writer.forever(*self._threaded(self.kernel.body, launch)[:2])
        else:
            launch(self.writer.word(0))

    # Scalars.

    def start(self, ref: Ref) -> Start:
        return Start(self.pointers[ref.buffer], *self._as_sum(ref.offset))

    def _as_sum(self, offset: Affine) -> tuple[int, list[tuple[Word, int]]]:
        if any(abs(number) > CORE.memory for number in (offset.const, *(factor for _, factor in offset.terms))):
            return 0, [(self.indices.low_word(offset), 1)]
        return offset.const, [(self.indices.low_word_of_term(term), factor) for term, factor in offset.terms]

    def outer_value(self, expr: Scalar | IndexValue) -> Element:
        if isinstance(expr, Scalar):
            return self.variables[expr.name].element
        if expr.dtype.kind in "iu" and expr.dtype != INT64 and not ANY_WORD.holds(self.indices.bounds(expr.index)):
            return integers.wrap(self.indices.low_word(expr.index), expr.dtype)
        return self.arithmetic.cast(*self.indices.exact(expr.index), expr.dtype)

    def _word(self, expr: Expr) -> Word:
        (word,) = words_of(self.value(expr))
        return word

    # Control flow.

    def _block(self, body: Sequence[Stmt]) -> None:
        for stmt in body:
            match stmt:
                case Let(name, value):
                    self.variables[name] = Variable(self.value(value), value.dtype, stmt.bounds)
                case Store() | Loop() if stmt in self.plan.calls:
                    self._invoke(stmt)
                case Store():
                    self.assign(stmt)
                case Acquire(port) | Release(port) if not self.rings[port].slots:
                    self._object_fifo(stmt)
                case Acquire():
                    self._acquire(stmt)
                case Release():
                    self._release(stmt)
                case Call():
                    self._call_external(stmt)
                case Loop():
                    self._loop(stmt)
                case When():
                    self._when(stmt)
                case Require():
                    self._guard(stmt, stmt)
                case _:
                    assert_never(stmt)

    def _threaded(
        self, body: Sequence[Stmt], write: Callable[[Word], None]
    ) -> tuple[Callable[[Word, Sequence[Word]], list[Word]], list[Word], Callable[[Sequence[Word]], None]]:
        """For a loop or a branch: `write` as a function of the state of the rings that it changes, that state as
        it is now, and a way to set it afterwards."""
        released = {stmt.port for stmt in walk(body) if isinstance(stmt, Release)}
        used = released | {stmt.port for stmt in walk(body) if isinstance(stmt, Acquire)}
        cells = [(self.heads, port) for port in sorted(released & self.heads.keys())]
        cells += [(self.held, port) for port in sorted(used & self.sliding)]

        def read() -> list[Word]:
            return [table[port] for table, port in cells]

        def update(words: Sequence[Word]) -> None:
            for (table, port), word in zip(cells, words, strict=True):
                table[port] = word.within(Span(0, max(self.rings[port].slots, 1)))

        def threaded(counter: Word, words: Sequence[Word]) -> list[Word]:
            update(words)
            write(counter)
            return read()

        return threaded, read(), update

    def _when(self, stmt: When) -> None:
        body, before, update = self._threaded(stmt.body, lambda _: self._block(stmt.body))
        condition = self._word(stmt.condition)
        update(self.writer.when(condition, lambda: body(condition, before), before, self.sources[id(stmt)]))

    def _loop(self, stmt: Loop) -> None:
        def trip(counter: Word) -> None:
            self.variables[stmt.variable] = Variable(counter, INT32)
            self._block(stmt.body)

        # The tracer guards the upper end of a trip count.
        trips = stmt.trips if ANY_WORD.holds(self.indices.bounds(stmt.trips)) else stmt.trips.apply("max", Affine(0))
        body, before, update = self._threaded(stmt.body, trip)
        update(self.writer.loop(integers.low_word(self.indices.exact(trips)[0]), body, before, self.sources[id(stmt)]))

    def _guard(self, require: Require, origin: Stmt) -> None:
        """An index that the checker could not prove stops the core before it can touch another buffer."""
        if require.length.terms:
            inside = self.indices.is_within(require.first, Span(0, require.size))
            inside &= self.indices.is_within(require.first + require.length, Span(_LEAST_INDEX, require.size))
        else:
            inside = self.indices.is_within(require.first, Span(0, require.size - require.length.const))
        self._halt_unless(inside, origin)

    def _halt_unless(self, condition: Word, origin: Stmt) -> None:
        def halt() -> Sequence[Word]:
            self.writer.emit(ir.Halt(self.sources[id(origin)]))
            return ()

        self.writer.when(condition ^ 1, halt)

    # FIFOs.

    def _point(self, buffers: Sequence[str], index: Word, like: Buffer) -> int:
        pointer = next(self._pointer_numbers)
        self.writer.emit(ir.Point(pointer, tuple(buffers), index.operand, like.dtype, like.nbytes))
        return pointer

    def _object_of(self, port: int) -> Buffer:
        return next(buffer for buffer in self.buffers if buffer.port == port)

    def _acquire(self, stmt: Acquire) -> None:
        port, ring = stmt.port, self.rings[stmt.port]
        missing = stmt.count - self.held[port]

        def top_up() -> Sequence[Word]:
            if not ring.cascade:
                self.writer.emit(ir.LockOperation("acquire", f"acquire{port}", missing.operand, self.sources[id(stmt)]))
            elif not self.kernel.produces[port]:
                self._cascade(stmt)
            return ()

        # A count of 0 would mean "wait until the lock is 0".
        self.writer.when(missing.like(0).less(missing), top_up)
        self.held[port] = self.held[port].maximum(stmt.count)
        for position, number in enumerate(stmt.objects, stmt.count - len(stmt.objects)):
            slots = [f"slot{port}_{(position + i) % ring.slots}" for i in range(ring.slots)]
            self.pointers[number] = self._point(slots, self.heads.get(port, missing.like(0)), self.buffers[number])

    def _release(self, stmt: Release) -> None:
        port, ring = stmt.port, self.rings[stmt.port]
        if not ring.cascade:
            self.writer.emit(ir.LockOperation("release", f"release{port}", stmt.count, self.sources[id(stmt)]))
        elif self.kernel.produces[port]:
            self._cascade(stmt)
        if port in self.heads:
            ahead = self.heads[port] + stmt.count % ring.slots
            if ring.slots & (ring.slots - 1):
                self.heads[port] = (ahead - ring.slots).unless(ahead.less(ring.slots), ahead)
            else:
                self.heads[port] = ahead & ring.slots - 1
        self.held[port] -= stmt.count

    def _cascade(self, stmt: Acquire | Release) -> None:
        """Moves a whole object between the cascade and the port's only buffer."""
        writer, buffer = self.writer, self._object_of(stmt.port)
        pointer = self._point([f"slot{stmt.port}_0"], writer.word(0), buffer)

        def move(counter: Word, carried: Sequence[Word]) -> Sequence[Word]:
            address = ir.Address(pointer, byte_offset([(counter, CASCADE_BYTES)], 0))
            vector = writer.fresh(CASCADE_BYTES // INT32.itemsize)
            if isinstance(stmt, Release):
                writer.emit(ir.Load(vector, address, CASCADE_BYTES))
                writer.emit(ir.CascadePut(vector))
            else:
                writer.emit(ir.CascadeGet(vector))
                writer.emit(ir.Store(vector, address, CASCADE_BYTES))
            return carried

        writer.loop(buffer.nbytes // CASCADE_BYTES, move, source=self.sources[id(stmt)])

    def _object_fifo(self, stmt: Acquire | Release) -> None:
        request = f"fifo{stmt.port}", self.kernel.produces[stmt.port], stmt.count
        if isinstance(stmt, Release):
            self.writer.emit(ir.FifoRelease(*request))
            return
        pointers, buffer = tuple(next(self._pointer_numbers) for _ in stmt.objects), self._object_of(stmt.port)
        self.pointers.update(zip(stmt.objects, pointers, strict=True))
        self.writer.emit(ir.FifoAcquire(*request, pointers, buffer.dtype, buffer.nbytes))

    # Calls.

    def _invoke(self, stmt: Store | Loop) -> None:
        invocation = self.plan.calls[stmt]
        if isinstance(stmt, Loop):
            for origin, covering in requirements(stmt):
                self._guard(covering, origin)
        pointers = []
        for pointer in invocation.pointers:
            constant, terms = self._as_sum(pointer.offset)
            pointers.append(ir.Address(self.pointers[pointer.buffer], byte_offset(terms, constant)))
        scalars = tuple(to_bits(self._word(expr), expr.dtype).operand for expr in invocation.scalars)
        self.writer.emit(ir.Call((), self.names[invocation.function], tuple(pointers), scalars, self.sources[id(stmt)]))

    def _call_external(self, call: Call) -> None:
        arguments = tuple(
            self.pointers[arg.ref.buffer]
            if isinstance(arg, Operand)
            else ir.TypedScalar(tuple(word.operand for word in words_of(self.value(arg))), arg.dtype)
            for arg in call.args
        )
        self.writer.emit(ir.ExternalCall(call.function.name, arguments, self.sources[id(call)]))
