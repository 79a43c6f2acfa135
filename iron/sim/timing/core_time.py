"""Cores as processes: their lock operations, and in between the cycles of their machine code at its real addresses."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from iron.check.launch import Launch
from iron.codegen.cores import CompiledCore
from iron.dataflow.cascade import with_handshakes
from iron.dataflow.script import Action, Activity, CountedLoop, Node, PortBinding, Script, Spend, Take
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.sim.timing.bank_conflicts import bank_layout, mean_stalls
from iron.sim.timing.costs import Costs
from iron.sim.timing.issue import COMPUTE, Issue, IssuedCode
from iron.sim.timing.parts import TimedPart
from iron.sim.timing.work import Work, total

_GATE = Activity("wait for", "its parameters", busy=False)
_START_UP = Activity("start up")
_SHORT = 48
"""Cycles between two lock operations that are not worth an event of their own."""


class TimedCore(NamedTuple):
    """A core as a process, with what the profile says of its code."""

    part: TimedPart
    work: Work
    conflicts: int
    """The cycles that it loses to bank conflicts."""
    ahead: int
    """The cycles that it then runs of the next launch, before it has to wait. They are no part of this one's time."""
    uses_peak_rates: bool
    assumptions: Sequence[str]
    remarks: Counter[str]
    """The cycles of each statement that stays scalar or misses the matrix unit."""


class _PlacedCode(NamedTuple):
    """What cores with the same code and the same layout of banks have in common."""

    script: Script
    work: Work
    conflicts: int
    ahead: int
    remarks: Counter[str]


def timed_cores(
    design: PhysicalDesign,
    compiled: Mapping[str, CompiledCore],
    launch: Launch,
    values: Mapping[str, float],
    costs: Costs,
    external_cycles: Mapping[str, int],
) -> Iterator[TimedCore]:
    """`values` are those of the parameters that are known, by variable name."""
    codes: dict[object, IssuedCode] = {}
    scripts: dict[object, _PlacedCode] = {}
    for name, core in design.cores.items():
        if core.gate and name not in launch.gated:
            yield TimedCore(TimedPart(Script([]), (), "core", name), Work(), 0, 0, False, (), Counter())
            continue
        ports = frozenset(port for port, binding in enumerate(core.ports) if launch.counts[binding.fifo] is not None)
        if (compiled[name], ports) not in codes:
            codes[compiled[name], ports] = IssuedCode(compiled[name], core, ports, values, costs, external_cycles)
        code = codes[compiled[name], ports]
        key = code, tuple(bank_layout(core).items())
        if key not in scripts:
            scripts[key] = _placed(code, core)
        script, work, conflicts, ahead, remarks = scripts[key]
        part = TimedPart(script, _ports(core), "core", name)
        yield TimedCore(part, work, conflicts, ahead, code.uses_peak_rates, code.assumptions, remarks)


def _placed(code: IssuedCode, core: CoreImage) -> _PlacedCode:
    stalls = mean_stalls(code.script, core, bank_layout(core))

    def with_stalls(action: Action) -> list[Node]:
        return [Spend(round(action.cycles + stalls[action]), COMPUTE) if isinstance(action, Issue) else action]

    cascades = {port: core.kernel.produces[port] for port, binding in enumerate(core.ports) if not binding.acquire}
    body = with_handshakes(code.script.rewritten(with_stalls), cascades)
    nodes: list[Node] = [Spend(code.start_up.cycles, _START_UP)]
    if core.gate:
        nodes.append(Take(len(core.ports)))
    nodes += _with_fewer_events(body).nodes
    runs = [(piece, times) for piece, times in code.script.executions().items() if isinstance(piece, Issue)]
    work = total(piece.work.times(times) for piece, times in runs)
    conflicts = round(sum(stalls[piece] * times for piece, times in runs))
    ahead = _cycles_before_blocking(body, core) if core.loops and not core.gate else 0
    remarks: Counter[str] = Counter()
    for piece, times in runs:
        for remark, cycles in piece.remarks:
            remarks[remark] += cycles * times
    return _PlacedCode(Script(nodes), work, conflicts, ahead, remarks)


def _with_fewer_events(script: Script) -> Script:
    """The same cycles and lock operations. In each block, short pieces are charged with the longest."""
    nodes: list[Node] = []
    for node in script.nodes:
        if not isinstance(node, CountedLoop):
            nodes.append(node)
        elif node.body.taken or node.body.given:
            nodes.append(CountedLoop(node.trips, _with_fewer_events(node.body)))
        else:
            nodes.append(Spend(node.trips * _cycles(node.body), COMPUTE))
    pieces = {at: node.cycles for at, node in enumerate(nodes) if isinstance(node, Spend)}
    if not pieces:
        return Script(nodes)
    longest = max(pieces, key=pieces.__getitem__)
    short = {at for at, cycles in pieces.items() if cycles <= _SHORT and at != longest}
    nodes[longest] = Spend(pieces[longest] + sum(pieces[at] for at in short), COMPUTE)
    return Script(node for at, node in enumerate(nodes) if at not in short)


def _cycles(script: Script) -> int:
    return sum(action.cycles * times for action, times in script.executions().items() if isinstance(action, Spend))


def _cycles_before_blocking(body: Script, core: CoreImage) -> int:
    """A resident core goes on into the next launch until it needs an input, or has no room for an output.

    One that has no inputs may run whole launches ahead. Those are not counted.
    """
    outputs = [port for port, produces in enumerate(core.kernel.produces) if produces]
    room = {port: len(core.ports[port].slots) for port in outputs if core.ports[port].acquire}
    cycles = 0
    for action in _in_order(body):
        if isinstance(action, Spend):
            cycles += action.cycles
        elif isinstance(action, Take):
            room[action.port] = room.get(action.port, 0) - action.units
            if room[action.port] < 0:
                return cycles
    return 0


def _in_order(script: Script) -> Iterator[Action]:
    """The actions in the order of execution. A loop that takes nothing is one piece."""
    for node in script.nodes:
        if not isinstance(node, CountedLoop):
            yield node
        elif node.body.taken:
            for _ in range(node.trips):
                yield from _in_order(node.body)
        else:
            yield Spend(node.trips * _cycles(node.body), COMPUTE)


def _ports(core: CoreImage) -> list[PortBinding[Hashable]]:
    """One for each of the kernel's, and after them the gate."""
    ports: list[PortBinding[Hashable]] = []
    for binding, produces in zip(core.ports, core.kernel.produces, strict=True):
        waiting = Activity("wait for room in" if produces else "wait for data of", repr(binding.fifo), busy=False)
        if binding.acquire and binding.release:
            ports.append(PortBinding(binding.acquire.key, binding.release.key, waiting))
        else:
            offered, taken = (binding.fifo, "offered"), (binding.fifo, "taken")
            ports.append(PortBinding(taken, offered, waiting) if produces else PortBinding(offered, taken, waiting))
    if core.gate:
        ports.append(PortBinding(core.gate.key, waiting=_GATE))
    return ports
