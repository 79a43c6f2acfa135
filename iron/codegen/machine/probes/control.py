"""Probes of what changes the order of instructions: branches, calls, loops and the cascade."""

from collections.abc import Callable, Iterator
from functools import partial

from iron.codegen.machine.forms import all_forms, form_name
from iron.codegen.machine.layout import Cycle
from iron.codegen.machine.probes.bench import INPUT, SLOT, Bench, Probe, at
from iron.codegen.machine.symbols import LinkValue
from iron.codegen.machine.target import Target
from iron.device.isa import Opcode
from iron.device.isa.bundles import DELAY_SLOTS
from iron.device.isa.registers import RegisterClass
from iron.device.tiles import WORD

_TOTAL, _TRIPS, _LEFT, _LOADED = "r1", "r2", "r3", "r4"
_LOAD_LATENCY = 7
Body = Callable[[Bench], None]


def _count(bench: Bench, bundles: int) -> None:
    """Bundles of which each leaves its own mark on the total."""
    for _ in range(bundles):
        bench.bundle(("add", _TOTAL, _TOTAL, int(bench.random.integers(1, 64))))


def _counting(name: str, target: Target, body: Body, trips: tuple[int, ...]) -> Probe:
    bench = Bench(name, target)
    bench.load(_TOTAL)
    bench.load(_TRIPS)
    body(bench)
    bench.store(_TOTAL)
    return bench.probe([{_TRIPS: count} for count in trips])


def control_probes(target: Target) -> Iterator[Probe]:
    """All but those with hardware loops."""
    for family in ("j", "jz", "jnz"):
        yield _counting(f"`{family}` and its delay slots", target, partial(_branch, family=family), (0, 256))
    yield _counting("a call with `jl` and `ret`", target, _call, (0,))
    loops: dict[str, Body] = {
        "a loop that a branch closes": partial(_branch_loop, body=partial(_count, bundles=2)),
        "a pipelined loop that a branch closes": partial(_with_loads_in_flight, loop=_branch_loop),
    }
    for name, loop in loops.items():
        yield _counting(name, target, loop, (1, 9))
    yield from (_cascade(opcode, target) for opcode in all_forms(target.isa) if opcode.control == "stream")


def _branch(bench: Bench, family: str) -> None:
    label = LinkValue("label", "target")
    bench.bundle((family, label) if family == "j" else (family, _TRIPS, label))
    _count(bench, DELAY_SLOTS + 2)
    bench.label("target")
    _count(bench, 1)


def _call(bench: Bench) -> None:
    bench.bundle(("jl", LinkValue("label", "callee")))
    _count(bench, DELAY_SLOTS)
    bench.label("return")
    _count(bench, 1)
    bench.jump(LinkValue("label", "end"))
    bench.label("callee")
    bench.bundle(("ret", "lr"))
    _count(bench, DELAY_SLOTS + 1)
    bench.label("end")
    _count(bench, 1)


def _branch_loop(bench: Bench, body: Body) -> None:
    bench.add("mov", _LEFT, _TRIPS)
    start = bench.label("outer")
    body(bench)
    bench.bundle(("add", _LEFT, _LEFT, -1))
    bench.bundle(("jnz", _LEFT, start))
    _count(bench, DELAY_SLOTS)


def _with_loads_in_flight(bench: Bench, loop: Callable[[Bench, Body], None]) -> None:
    """Each trip starts a load, and adds what an earlier trip's has brought."""
    bench.load(_LOADED)
    bench.add("mov", "p0", at(INPUT, SLOT))
    loop(bench, lambda bench: bench.bundle(("add", _TOTAL, _TOTAL, _LOADED), ("load+", _LOADED, "p0", WORD)))
    bench.idle(_LOAD_LATENCY)


def _cascade(opcode: Opcode, target: Target) -> Probe:
    """The form is at one end of the cascade, and the first that fits a vector register is at the other."""
    sender, receiver = Bench("sender", target), Bench(f"`{form_name(opcode)}`", target)
    (field,) = opcode.fields
    assert isinstance(field.kind, RegisterClass)
    register, puts = list(field.kind.codes)[1], opcode.reads(field.letter)
    sender.load(register if puts else "x1")
    sender.add(*((opcode, register) if puts else ("cascade.put", "x1")))
    receiver.add(*(("cascade.get", "x2") if puts else (opcode, register)))
    receiver.store("x2" if puts else register)
    return receiver.probe()._replace(sender=sender.finish())


def hardware_loop_probes(target: Target) -> Iterator[Probe]:
    """Every loop is set up as late as the back end's rules allow."""
    for bundles in (1, 2, 3, 7, 24):
        loop = partial(_hardware_loop, body=partial(_count, bundles=bundles))
        yield _counting(f"a hardware loop of length {bundles}", target, loop, (1, 2, 70_000 if bundles == 1 else 9))
    inner = partial(_hardware_loop, body=partial(_count, bundles=2))
    loops: dict[str, Body] = {
        "a pipelined hardware loop": partial(_with_loads_in_flight, loop=_hardware_loop),
        "a hardware loop inside a loop that a branch closes": partial(_branch_loop, body=inner),
        "a hardware loop straight after another": _two_hardware_loops,
    }
    for name, body in loops.items():
        yield _counting(name, target, body, (1, 12))
    yield _waiting_hardware_loop(target)


def _hardware_loop(bench: Bench, body: Body, name: str = "loop") -> None:
    start, end = LinkValue("label", name), LinkValue("label", f"{name}_end")
    bench.bundle(("mov", "ls", start))
    bench.bundle(("mov", "le", end))
    bench.bundle(("add", "lc", _TRIPS, 0))
    first = len(bench.cycles)
    bench.label(name)
    body(bench)
    bench.settle()
    bench.cycles[-1].labels.append(end.name)
    bench.cycles[-1].ends_loop = True
    missing = bench.target.rules.setup_bundles - (len(bench.cycles) - first)
    bench.cycles[first:first] = [Cycle() for _ in range(missing)]


def _two_hardware_loops(bench: Bench) -> None:
    _hardware_loop(bench, partial(_count, bundles=3), "first")
    _hardware_loop(bench, partial(_count, bundles=1), "second")


def _waiting_hardware_loop(target: Target) -> Probe:
    """The sender is the slower, so that the loop stalls in every trip."""
    sender, receiver, trips = Bench("sender", target), Bench("a hardware loop that waits for the cascade", target), 3
    for _ in range(trips):
        sender.load("x1")
        sender.add("cascade.put", "x1")
        sender.settle()
        sender.idle(32)

    def receive(bench: Bench) -> None:
        bench.add("cascade.get", "x2")
        bench.add("vadd.32", "x3", "x3", "x2")

    receiver.load("x3")
    receiver.add("mov", _TRIPS, trips)
    _hardware_loop(receiver, receive)
    receiver.store("x3")
    return receiver.probe()._replace(sender=sender.finish())
