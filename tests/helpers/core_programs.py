"""Core programs for the back end's tests: random ones, and running any both by its definition and as machine code."""

import random
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count, cycle

import numpy as np
from emitted import assert_only_listed_forms
from silicon_rules import assert_kept

from iron.codegen.machine.core import Style, compile_core
from iron.codegen.vector import evaluate
from iron.device.isa import instruction_set
from iron.ir import program as ir
from iron.ir.affine import Affine
from iron.ir.dtypes import INT32, as_int32
from iron.sim.vliw.core import WINDOW, VliwCore
from iron.sim.vliw.surroundings import Surroundings

BUFFER_BYTES = 256
BUFFERS = [f"buffer{n}" for n in range(12)]
LOCKS = [f"lock{n}" for n in range(4)]
NEIGHBOUR, OWN = 0x60000, 0x70000
SYMBOLS = {name: NEIGHBOUR + n * BUFFER_BYTES for n, name in enumerate(BUFFERS)}
SYMBOLS |= {name: 17 * n for n, name in enumerate(LOCKS)}
FAST = Style()
STYLES = (FAST, Style(interleave=False), Style(hardware_loops=False), Style(compact=True))

_BINARY = ("add", "subtract", "multiply", "and", "or", "xor", "is_equal", "is_unequal", "is_less", "is_below")
_SHIFTS = ("shift_left", "shift_right", "shift_right_logical")
_CONSTANTS = (0, 0, 1, -1, 2, 63, 64, -64, -65, 1023, 1024, 0x12345, 2**31 - 1, -(2**31))


class Writer:
    """Writes one function, an instruction at a time."""

    def __init__(self):
        self.body, self.numbers = [], count()

    def value(self, lanes=1):
        return ir.Value(f"v{next(self.numbers)}", INT32, lanes)

    def op(self, name, *args, lanes=1):
        self.body.append(ir.Op(self.value(lanes), name, args))
        return self.body[-1].result

    def load(self, pointer, offset, size=4):
        self.body.append(ir.Load(self.value(max(size // 4, 1)), ir.Address(pointer, Affine() + offset), size))
        return self.body[-1].result

    def store(self, value, pointer, offset, size=4):
        self.body.append(ir.Store(value, ir.Address(pointer, Affine() + offset), size))

    def point(self, pointer, *buffers, index=0):
        self.body.append(ir.Point(pointer, buffers, index, INT32, BUFFER_BYTES))

    @contextmanager
    def nested(self):
        outer, self.body = self.body, []
        yield self.body
        self.body = outer

    def function(self, pointers=0, scalars=(), results=()):
        return ir.Function(pointers, tuple(scalars), None, tuple(self.body), True, tuple(results))


class _RandomFunction(Writer):
    """Main has locks, rotation, the cascade and stops. Any other function writes only through pointer 0."""

    def __init__(self, rng, callees, is_main):
        super().__init__()
        self.rng, self.callees, self.is_main = rng, callees, is_main
        self.sources = count()
        self.values, self.vectors, self.counters, self.pointers = [], [], [], {}
        self.memory = rng.choice([4, 10, 60])
        """How far back operands are taken from, which sets the register pressure."""

    def scalar(self):
        if not self.values:
            self.values.append(self.op("constant", self.rng.getrandbits(31)))
        return self.rng.choice(self.values[-self.memory :] + self.counters)

    def operand(self):
        return self.rng.choice(_CONSTANTS) if self.rng.random() < 0.25 else self.scalar()

    def offset(self, size):
        """Aligned, and within a buffer. A counter is below 8."""
        rng, room = self.rng, BUFFER_BYTES // size
        kind = rng.random()
        if kind < 0.4 and self.counters and size <= 4:
            steps = [(counter, rng.choice([1, 2, -1])) for counter in rng.sample(self.counters, 1) + self.counters[-1:]]
            return sum((Affine.of(counter.name) * (step * size) for counter, step in steps), Affine(16 * size))
        if kind < 0.6:
            return Affine.of(self.op("and", self.operand(), room // 2 - 1).name) * size + size * rng.randrange(
                room // 2
            )
        return Affine(size * rng.randrange(room))

    def destination(self):
        return self.rng.choice(list(self.pointers)) if self.is_main else 0

    def statements(self, length, depth):
        rng = self.rng
        kinds = [self.arithmetic] * 8 + [self.read, self.write] * 3
        if rng.random() < 0.7 or not depth:
            kinds += [self.loop, self.branch] if depth < 3 else []
            kinds += [self.call] if self.callees else []
            kinds += [self.lock, self.rotate, self.cascade, self.guard] if self.is_main else []
        for _ in range(length):
            rng.choice(kinds)(depth)

    def arithmetic(self, depth):
        name = self.rng.choice([*_BINARY, *_SHIFTS, "add", "xor", "choose", "choose", "leading_zeros", "constant"])
        if name in _SHIFTS:
            args = self.operand(), self.rng.choice([self.rng.randrange(32), self.op("and", self.operand(), 31)])
        elif name == "constant":
            args = (self.rng.choice(_CONSTANTS),)
        else:
            args = [self.operand() for _ in range({"choose": 3, "leading_zeros": 1}.get(name, 2))]
        self.values.append(self.op(name, *args))

    def read(self, depth):
        size = self.rng.choice([1, 2, 4, 4])
        self.values.append(self.load(self.rng.choice(list(self.pointers)), self.offset(size), size))

    def write(self, depth):
        size = self.rng.choice([1, 2, 4, 4])
        self.store(self.scalar(), self.destination(), self.offset(size), size)

    @contextmanager
    def scope(self):
        outer = list(self.values), list(self.vectors), list(self.counters), dict(self.pointers)
        with self.nested() as body:
            yield body
        self.values, self.vectors, self.counters, self.pointers = outer

    def loop(self, depth):
        rng = self.rng
        trips = rng.randint(2, 8 - 2 * depth)
        if rng.random() < 0.4:
            trips = self.op("add", self.op("and", self.scalar(), 3), 1)
        counter, firsts = self.value(), [self.scalar() for _ in range(rng.choice([0, 1, 2, 5]))]
        insides = [self.value() for _ in firsts]
        with self.scope() as body:
            self.counters.append(counter)
            self.values += insides
            self.statements(rng.choice([1, 3, 6, 12]), depth + 1)
            carries = [ir.Carry(*pair, self.scalar(), self.value()) for pair in zip(insides, firsts, strict=True)]
        self.body.append(ir.Loop(counter, trips, tuple(carries), tuple(body), next(self.sources)))
        self.values += [carry.after for carry in carries]

    def branch(self, depth):
        condition = self.op("and", self.scalar(), self.rng.choice([1, 2, -1]))
        skipped = [self.scalar() for _ in range(self.rng.choice([0, 1, 3]))]
        with self.scope() as body:
            self.statements(self.rng.choice([0, 2, 6]), depth + 1)
            merges = [ir.Merge(self.value(), self.scalar(), value) for value in skipped]
        self.body.append(ir.If(condition, tuple(merges), tuple(body), next(self.sources)))
        self.values += [merge.after for merge in merges]

    def call(self, depth):
        name, callee = self.rng.choice(list(self.callees.items()))
        written = self.destination()
        others = [pointer for pointer, buffers in self.pointers.items() if not buffers & self.pointers[written]]
        if others:
            pointers = [written, *self.rng.choices(others, k=callee.pointers - 1)]
            addresses = tuple(ir.Address(pointer, Affine()) for pointer in pointers)
            results = tuple(self.value(result.lanes) for result in callee.results)
            scalars = tuple(self.operand() if each.lanes == 1 else self.vector() for each in callee.scalars)
            self.body.append(ir.Call(results, name, addresses, scalars, next(self.sources)))
            self.receive(results)

    def vector(self):
        """A new one, or one that may have to outlast calls and loops."""
        if self.vectors and self.rng.random() < 0.6:
            return self.op("add", *self.rng.choices(self.vectors, k=2), lanes=16)
        self.vectors.append(self.load(self.rng.choice(list(self.pointers)), self.offset(64), 64))
        return self.vectors[-1]

    def receive(self, values):
        for value in values:
            if value.lanes > 1:
                self.vectors.append(value)
                self.store(value, self.destination(), self.offset(64), 64)
            else:
                self.values.append(value)

    def lock(self, depth):
        rng = self.rng
        units = rng.choice([1, 1, 3, self.op("add", self.op("and", self.scalar(), 3), 1)])
        self.body.append(
            ir.LockOperation(rng.choice(["acquire", "release"]), rng.choice(LOCKS), units, next(self.sources))
        )

    def rotate(self, depth):
        rng = self.rng
        size = rng.choice([1, 2, 4])
        buffers = BUFFERS[rng.randrange(len(BUFFERS) - size + 1) :][:size]
        index = rng.choice([rng.randrange(size), self.op("and", self.scalar(), size - 1)])
        pointer = next(self.numbers)
        self.point(pointer, *buffers, index=index)
        self.pointers[pointer] = set(buffers)

    def cascade(self, depth):
        if self.rng.random() < 0.5:
            self.body.append(ir.CascadePut(self.load(self.destination(), self.offset(64), 64)))
        else:
            self.body.append(ir.CascadeGet(self.value(16)))
            self.store(self.body[-1].result, self.destination(), self.offset(64), 64)

    def guard(self, depth):
        condition = self.op("is_equal", self.op("and", self.op("multiply", self.scalar(), 77), 0x1F0), 0x150)
        self.body.append(ir.If(condition, (), (ir.Halt(next(self.sources)),), next(self.sources)))

    def digest(self):
        """A value that depends on all the recent ones."""
        total = self.scalar()
        for value in self.values[-self.memory :]:
            total = self.op("add", self.op("multiply", total, 3), value)
        return total


def random_program(seed, length=40):
    rng, functions = random.Random(seed), {}
    for number in range(rng.randrange(4)):
        writer = _RandomFunction(rng, dict(functions), is_main=False)
        writer.pointers = {pointer: {pointer} for pointer in range(rng.choice([1, 2, 3, 9]))}
        scalars = [writer.value() for _ in range(rng.choice([0, 2, 7, 11]))]
        scalars += [writer.value(16) for _ in range(rng.choice([0, 0, 1, 4]))]
        rng.shuffle(scalars)
        writer.receive(scalars)
        writer.statements(rng.choice([2, 8, 16]), depth=1)
        results = [writer.digest(), writer.scalar()][: rng.randrange(3)]
        results += [writer.vector() for _ in range(rng.choice([0, 0, 1, 2]))]
        functions[f"function{number}"] = writer.function(len(writer.pointers), scalars, results)
    writer = _RandomFunction(rng, functions, is_main=True)
    for _ in range(3):
        writer.rotate(0)
    writer.statements(length, depth=0)
    writer.store(writer.digest(), writer.destination(), 0)
    return ir.CoreProgram(writer.function(), functions)


class _StoppedError(Exception):
    pass


def _incoming(number):
    return np.arange(16, dtype=np.int32) * 1000 + number


class _Definition(evaluate.ProgramEnvironment):
    def __init__(self, program, memory, most_events):
        super().__init__(program.functions)
        self.memory, self.most_events = memory, most_events
        self.events, self.halt = [], None

    def buffer(self, symbol):
        return self.memory[SYMBOLS[symbol] - NEIGHBOUR :][:BUFFER_BYTES]

    def perform(self, instruction):
        if isinstance(instruction, ir.Halt) or len(self.events) == self.most_events:
            self.halt = instruction.source
            raise _StoppedError
        self.events.append((instruction.action, SYMBOLS[instruction.lock], instruction.count))

    def cascade(self, outgoing):
        self.events.append(("get",) if outgoing is None else ("put", outgoing.tobytes()))
        return _incoming(len(self.events))


class _Tile(Surroundings):
    def __init__(self, most_events):
        self.events, self.most_events = [], most_events

    def acquire(self, lock, value):
        if len(self.events) == self.most_events:
            return False
        self.events.append(("acquire", lock, -value))
        return True

    def release(self, lock, value):
        self.events.append(("release", lock, value))

    def read_cascade(self):
        self.events.append(("get",))
        return _incoming(len(self.events)).tobytes()

    def write_cascade(self, data):
        self.events.append(("put", data))
        return True


_assert_kept_once = cache(assert_kept)


def _core_with(code, generation, *surroundings):
    isa = instruction_set(generation.architecture)
    assert_only_listed_forms(isa, code)
    _assert_kept_once(generation.architecture, code)
    return VliwCore(isa, code, *surroundings)


def check(program, generation, style=FAST, most_events=None):
    """Memory, locks, the cascade and where the core stops must be as the definition has them. Gives code and core.

    The stack has exactly the size that the code claims. After `most_events`, the next acquire waits for ever.
    """
    expected = np.random.default_rng(0).integers(0, 256, len(BUFFERS) * BUFFER_BYTES, np.uint8)
    memory, definition = expected.copy(), _Definition(program, expected, most_events)
    with suppress(_StoppedError):
        evaluate.run(program.main, [], [], definition)
    code = compile_core(program, generation, style)
    core = _core_with(code.link(SYMBOLS), generation, _Tile(most_events))
    core.attach(NEIGHBOUR, memory)
    core.attach(OWN, np.full(code.stack, 0xA5, np.uint8))
    core.run(10_000_000)
    assert core.is_waiting if most_events else core.is_done
    assert core.surroundings.events == definition.events
    assert code.source_at(core.pc) == definition.halt
    np.testing.assert_array_equal(memory, expected)
    return code, core


def run_function(function, pointers, scalars, generation, style=FAST):
    """Call a function from a main made for it, with the arguments of `evaluate.run`. Gives its buffers and its routine.

    While there are enough, each buffer has a window of addresses to itself, so that an access past its end is a fault.
    """
    main = Writer()
    windows = [address for address in range(0, 1 << 20, WINDOW) if address != OWN]
    starts = [buffer.ctypes.data for buffer, _ in pointers]
    names = [f"buffer{starts.index(start)}" for start in starts]
    buffers = {name: buffer for name, (buffer, _) in zip(names, pointers, strict=True)}
    symbols, contents = {}, {}
    for name, window in zip(buffers, cycle(windows)):
        before = contents.get(window, np.zeros(0, np.uint8))
        before = np.pad(before, (0, -len(before) % 64))
        symbols[name], contents[window] = window + len(before), np.concatenate([before, buffers[name]])
    for number, name in enumerate(names):
        main.point(number, name)
    addresses = tuple(ir.Address(number, Affine(offset)) for number, (_, offset) in enumerate(pointers))
    results = tuple(main.value() for _ in function.results)
    main.body.append(ir.Call(results, "function", addresses, tuple(map(as_int32, scalars))))
    code = compile_core(ir.CoreProgram(main.function(), {"function": function}), generation, style)
    core = _core_with(code.link(symbols), generation)
    for window, memory in contents.items():
        core.attach(window, memory)
    core.attach(OWN, np.full(code.stack, 0xA5, np.uint8))
    # The last branch of main, which keeps the core stopped, never runs.
    timeline = code.routines["main"].timeline
    assert core.finish() == code.routines["main"].cycles - timeline[-1].body[-1].cycles + 1
    places = [divmod(symbols[name], WINDOW) for name in names]
    after = [contents[n * WINDOW][at:][: len(buffers[name])] for name, (n, at) in zip(names, places, strict=True)]
    return after, code.routines["function"]
