"""Selection of a whole function: its control flow, its buffers and its locks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

from iron.codegen.machine.code import USE, WORD, Code, Item, Repeat, Skippable, Slice, codes, resolve_merges
from iron.codegen.machine.cycles import BlockingOperation
from iron.codegen.machine.selection import calls
from iron.codegen.machine.selection.addressing import BufferStart
from iron.codegen.machine.selection.aie2 import Aie2Selector
from iron.codegen.machine.selection.aie2p import Aie2pSelector
from iron.codegen.machine.selection.builder import CodeBuilder, Scalar, chunks_of
from iron.codegen.machine.selection.modes import set_modes
from iron.codegen.machine.selection.peephole import fuse_conversions, remove_dead_code
from iron.codegen.machine.selection.scalars import negated, pick, select_scalar
from iron.codegen.machine.selection.scope import Scope
from iron.codegen.machine.selection.vectors import VectorSelector
from iron.codegen.machine.style import Style
from iron.codegen.machine.symbols import LinkValue
from iron.codegen.machine.target import Target
from iron.device.tiles import Architecture
from iron.ir import program as ir
from iron.ir.program import CHUNK

SELECTORS: Mapping[Architecture, type[VectorSelector]] = {"aie2": Aie2Selector, "aie2p": Aie2pSelector}


def select(function: ir.Function, target: Target, style: Style, is_main: bool) -> list[Item]:
    """The function's code. It ends with the return; or, for a main function, with a loop that stops the core."""
    items = _Selector(function, target, style).select(is_main)
    resolve_merges(items)
    remove_dead_code(items)
    fuse_conversions(items, target)
    set_modes(items, target, restores=not is_main)
    return items


def _objects(function: ir.Function) -> dict[str, str]:
    """For each buffer that a `Point` names, one that stands for all that a pointer to it may alias."""
    leaders: dict[str, str] = {}

    def leader(buffer: str) -> str:
        while leaders.setdefault(buffer, buffer) != buffer:
            buffer = leaders[buffer]
        return buffer

    for step in ir.walk(function.body):
        if isinstance(step, ir.Point):
            for buffer in step.buffers:
                leaders[leader(buffer)] = leader(step.buffers[0])
    return {buffer: leader(buffer) for buffer in leaders}


def _relies_on_zeros(loop: Repeat) -> bool:
    """A padded register may yet be spilled, and then needs zeros as one with `zero_top` does."""
    read = [piece.resolved().register for code in codes(loop.body) for piece in code.reads]
    return any(register.zero_top or register.padded for register in read)


class _Selector:
    def __init__(self, function: ir.Function, target: Target, style: Style) -> None:
        self.function, self.target, self.style = function, target, style
        self.scope = Scope(function, CodeBuilder(target, []))
        self.addressing = self.scope.addressing
        self.vectors = SELECTORS[target.architecture](self.scope)
        self.objects = _objects(function)
        self.numbers = count()

    @property
    def builder(self) -> CodeBuilder:
        return self.scope.builder

    def select(self, is_main: bool) -> list[Item]:
        body = self.function.body
        calls.receive_arguments(self.scope)
        self._body(body)
        if not is_main:
            calls.give_results(self.scope)
        elif not (body and isinstance(body[-1], ir.Forever)):
            self._stop(None)
        self.builder.makers.clear()  # Without this cycle, the code is freed as soon as it is compiled.
        return self.builder.items

    def _body(self, body: Sequence[ir.Instruction]) -> None:
        scope = self.scope
        for step in body:
            match step:
                case ir.Op(result) if result.lanes == 1:
                    scope.scalars[result.name] = self._scalar_op(step)
                case ir.Op(result):
                    scope.vectors[result.name] = self.vectors.operation(step)
                case ir.Multiply(result):
                    scope.vectors[result.name] = self.vectors.multiply(step)
                case ir.Load(result, address, size) if result.lanes == 1:
                    scope.scalars[result.name] = loaded = self.builder.register("r")
                    family = "load" if size == WORD else f"lda.u{8 * size}"
                    self.addressing.access(self.builder, family, loaded, address, size)
                case ir.Load(result, address, size):
                    scope.vectors[result.name] = self.vectors.load(address, size)
                case ir.Store(value, address, size) if value.lanes == 1:
                    family = "store" if size == WORD else f"st.s{8 * size}"
                    self.addressing.access(self.builder, family, scope.in_scalar(value), address, size)
                case ir.Store(value, address, size):
                    self.vectors.store(scope.chunks(value)[: size // CHUNK], address)
                case ir.Loop():
                    self._loop(step)
                case ir.Forever():
                    self._forever(step)
                case ir.If():
                    self._if(step)
                case ir.Call():
                    calls.call(scope, step)
                case ir.ExternalCall():
                    calls.call_external(scope, step)
                case ir.Point():
                    self._point(step)
                case ir.LockOperation():
                    self._lock(step)
                case ir.CascadeGet(result):
                    scope.vectors[result.name] = self.vectors.cascade_get()
                    self._last_code().step = BlockingOperation("get")
                case ir.CascadePut(value):
                    self.vectors.cascade_put(value)
                    self._last_code().step = BlockingOperation("put")
                case ir.Halt(source):
                    self._stop(source)
                case _:
                    raise AssertionError(f"only AMD's tools compile {step}")

    def _last_code(self) -> Code:
        code = self.builder.items[-1]
        assert isinstance(code, Code)
        return code

    def _scalar_op(self, op: ir.Op) -> Scalar:
        values = [arg for arg in op.args if isinstance(arg, ir.Value)]
        if op.name == "address":
            assert isinstance(op.args[0], int)
            return self.builder.scalar(self.addressing.pointers[op.args[0]].start)
        if op.name == "first":
            return self.vectors.first(*values)
        if op.name == "less":
            return self.vectors.less(*values)
        return select_scalar(self.builder, op.name, [self.scope.scalar(arg) for arg in op.args])

    def _point(self, step: ir.Point) -> None:
        addresses = [LinkValue("buffer", buffer) for buffer in step.buffers]
        start = pick(self.builder, self.scope.scalar(step.index), addresses)
        region = (start.name,) if isinstance(start, LinkValue) else step.buffers
        self.addressing.pointers[step.pointer] = BufferStart(start, self.objects[step.buffers[0]], region)

    def _lock(self, step: ir.LockOperation) -> None:
        """An acquire with a negative count waits until the lock has at least so much."""
        family, change = "rel", self.scope.scalar(step.count)
        if step.action == "acquire":
            family, change = "acq", negated(self.builder, change)
        code = self.builder.emit(family, LinkValue("lock", step.lock), self.builder.scalar(change))
        code.step = BlockingOperation(step.action, step.lock, step.source)

    def _stop(self, source: int | None) -> None:
        """A core that is enabled again without a reset stops again."""
        loop = Repeat(f"stop{next(self.numbers)}", "forever", source=source)
        with self._inside(CodeBuilder(self.target, loop.body, self.builder, loop)):
            self.builder.emit("done").step = BlockingOperation("halt", source=source)
            self.builder.emit("j", LinkValue("label", loop.label))
        self.builder.items.append(loop)

    @contextmanager
    def _inside(self, builder: CodeBuilder) -> Iterator[None]:
        """Add code to a nested list. Its pointers end with it, and no register is kept around it for convenience."""
        outer, pointers = self.builder, self.addressing.pointers
        self.scope.builder, self.addressing.pointers = builder, dict(pointers)
        self.addressing.forget()
        yield
        self.scope.builder, self.addressing.pointers = outer, pointers
        self.addressing.forget()
        outer.known.clear()

    def _if(self, step: ir.If) -> None:
        scope, outer = self.scope, self.builder
        homes = [outer.register("r") for _ in step.merges]
        for home, merge in zip(homes, step.merges, strict=True):
            home.register.carried = True
            outer.move(home, scope.scalar(merge.skipped))
        skippable = Skippable(f"skip{next(self.numbers)}", step.source)
        outer.emit("jz", scope.in_scalar(step.condition), LinkValue("label", skippable.label))
        with self._inside(CodeBuilder(self.target, skippable.body, outer)):
            self._body(step.body)
            for home, merge in zip(homes, step.merges, strict=True):
                self.builder.move(home, scope.scalar(merge.taken))
                scope.scalars[merge.after.name] = home
        outer.items.append(skippable)

    def _forever(self, step: ir.Forever) -> None:
        loop = Repeat(f"loop{next(self.numbers)}", "forever")
        body = self._repeat(loop, step, "")
        body.emit("j", LinkValue("label", loop.label))

    def _loop(self, step: ir.Loop) -> None:
        straight: tuple[type, ...] = (ir.Op, ir.Multiply, ir.Load, ir.Store, ir.Point)
        if self.style.hardware_loops:  # Otherwise the wait could fall in a delay slot of the loop's branch.
            straight += (ir.CascadeGet, ir.CascadePut)
        pipelined = all(isinstance(inner, straight) for inner in step.body)
        trips = self.scope.scalar(step.trips)
        loop = Repeat(f"loop{next(self.numbers)}", trips if isinstance(trips, int) else "run time", source=step.source)
        loop.pipelined, loop.hardware = pipelined, pipelined and self.style.hardware_loops
        body = self._repeat(loop, step, step.counter.name)
        setup = body.setup
        assert setup
        if loop.hardware:
            loop.count = setup.emit("add", "lc", setup.scalar(trips), 0)
            setup.emit("mov", "ls", LinkValue("label", loop.label))
            setup.emit("mov", "le", LinkValue("label", f"{loop.label}_end"))
        else:
            left = body.register("r")
            left.register.carried = True
            if pipelined:
                loop.count = setup.emit("add", left, setup.scalar(trips), 0)
            else:
                setup.move(left, trips)
            body.emit("add", left, left, -1)
            body.emit("jnz", left, LinkValue("label", loop.label))
        if pipelined and _relies_on_zeros(loop):
            loop.zero = Code(USE, [setup.make("mov", "r", 1, 0)])
            loop.setup.append(loop.zero)

    def _repeat(self, loop: Repeat, step: ir.Loop | ir.Forever, counter: str) -> CodeBuilder:
        """Add a loop with its carries, and give the builder of its body, which still lacks its branch."""
        body = CodeBuilder(self.target, loop.body, self.builder, loop)
        assert body.setup
        with self._inside(body.setup):
            homes = [self._copies(carry, carry.first, body) for carry in step.carries]
        for carry, registers in zip(step.carries, homes, strict=True):
            for home in registers:
                home.register.carried = True
            for value in (carry.inside, carry.after):
                if value.lanes == 1:
                    self.scope.scalars[value.name] = registers[0]
                else:
                    chunks = tuple(chunk for home in registers for chunk in chunks_of(home))
                    self.scope.vectors[value.name] = chunks[: value.nbytes // CHUNK]
        with self._inside(body):
            self.addressing.enter(counter, body, any(isinstance(inner, ir.Call) for inner in ir.walk(step.body)))
            self._body(step.body)
            # In two steps, since one carry's next value may be another's present one.
            nexts = [self._copies(carry, carry.next, body) for carry in step.carries]
            for registers, sources in zip(homes, nexts, strict=True):
                for home, source in zip(registers, sources, strict=True):
                    body.move(home, source)
            self.addressing.leave()
        self.builder.items.append(loop)
        return body

    def _copies(self, carry: ir.Carry, value: ir.Value, owner: CodeBuilder) -> list[Slice]:
        """One of a carry's values in new registers, which count as made by `owner`."""
        if value.lanes == 1:
            copy = owner.register("r")
            self.builder.move(copy, self.scope.scalar(value))
            return [copy]
        copies = []
        for source in self.vectors.carried(carry, value):
            copies.append(owner.register(source.register.file, source.size))
            self.builder.move(copies[-1], source)
        return copies
