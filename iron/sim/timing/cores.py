"""Cores as processes: their lock operations, and the cycles of what they compute in between."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from math import ceil
from typing import NamedTuple, assert_never

from iron.check.launch import Launch
from iron.check.outline import Control, Item, ScriptWriter, TooIrregular
from iron.check.static import Scalars
from iron.dataflow.cascade import with_handshakes
from iron.dataflow.script import Activity, Give, Node, PortBinding, Repeat, Script, Spend, Take
from iron.device.tiles import CASCADE_BYTES
from iron.ir.kernel import Acquire, Call, Kernel, Let, Loop, Release, Require, Stmt, Store, When, variables
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.sim.timing.arithmetic import Arithmetic, Work, total
from iron.sim.timing.costs import Costs
from iron.sim.timing.parts import Part

COMPUTE = Activity("compute")
_GATE = Activity("wait for", "its parameters", busy=False)


class Core(NamedTuple):
    part: Part
    work: Work
    bases: Sequence[str]
    """Where its cycles come from."""
    assumptions: Sequence[str]


def cores(
    design: PhysicalDesign, launch: Launch, values: Mapping[str, float], costs: Costs, schedules: bool
) -> Iterator[Core]:
    """`values` are those of the parameters that are known, by variable name."""
    scripts: dict[object, _KernelScript] = {}
    for image in design.cores.values():
        if image.gate and image.name not in launch.gated:
            yield Core(Part(Script([]), (), "core", image.name), Work(), (), ())
            continue
        ports = frozenset(i for i, binding in enumerate(image.ports) if launch.counts[binding.fifo] is not None)
        if (key := (image.kernel, ports)) not in scripts:
            arithmetic = Arithmetic(image.kernel, design.graph.device.generation, costs, schedules)
            scripts[key] = _KernelScript(image.kernel, ports, values, arithmetic)
        kernel = scripts[key]
        script, bindings = _bound(_with_locks(kernel.script, costs), image)
        part = Part(script, bindings, "core", image.name)
        yield Core(part, _work_of(kernel.script), kernel.bases, kernel.assumptions)


class _Computing(Spend, frozen=True):
    work: Work


def _work_of(script: Script) -> Work:
    runs = script.executions().items()
    return total(action.work.times(count) for action, count in runs if isinstance(action, _Computing))


class _KernelScript:
    def __init__(
        self, kernel: Kernel, ports: Collection[int], values: Mapping[str, float], arithmetic: Arithmetic
    ) -> None:
        """Only `ports` are waited for."""
        self._scalars, self._ports, self._arithmetic = Scalars(kernel), ports, arithmetic
        for self._exact in (True, False):
            self.assumptions: list[str] = []
            with suppress(TooIrregular):
                self.script = ScriptWriter(self._scalars).script(_merged(self._fold(kernel.body, values, {})), values)
                break
        self.bases = sorted(arithmetic.bases, reverse=True)
        self.assumptions += arithmetic.assumptions

    def _fold(self, body: Sequence[Stmt], values: Mapping[str, float], loops: Mapping[str, int]) -> list[Item | Work]:
        """Replace all that is the same on every run by its work. `loops` has the middle trip of each enclosing loop."""
        items: list[Item | Work] = []
        for stmt in body:
            match stmt:
                case Let() | Store() | Call():
                    items.append(self._arithmetic.work(stmt))
                case Loop() if stmt in self._arithmetic.vectorised:
                    items.append(self._arithmetic.work(stmt))
                case Acquire() | Release():
                    if stmt.port in self._ports:
                        items.append(stmt)
                case Loop() | When():
                    items += self._control(stmt, values, loops)
                case Require():
                    pass
                case _:
                    assert_never(stmt)
        return items

    def _control(self, stmt: Loop | When, values: Mapping[str, float], loops: Mapping[str, int]) -> list[Item | Work]:
        roots = self._scalars.roots(variables(stmt))
        decided = roots <= {*values, *loops}
        # Where the script is exact, it says how often; otherwise this stands for every run of the statement.
        runs = max(0, int(self._scalars.value(stmt, {**values, **loops}))) if decided else 1
        inner = {**loops, stmt.variable: runs // 2} if isinstance(stmt, Loop) and decided else loops
        items = self._fold(stmt.body, values, inner)
        if not decided:
            guess = "to run once" if isinstance(stmt, Loop) else "to be taken"
            kind = "loop" if isinstance(stmt, Loop) else "branch"
            self.assumptions.append(f"{stmt.loc}: this {kind} depends on values not known here, and is assumed {guess}")
            return items
        works = [item for item in items if isinstance(item, Work)]
        varies = bool(roots & loops.keys())
        if len(works) < len(items) or (varies and self._exact):
            return [Control(stmt, roots, _merged(items))]
        if varies:
            self.assumptions.append(
                f"{stmt.loc}: this varies too irregularly to follow, and is timed by its middle trip"
            )
        return [total(works).times(runs)]


def _merged(items: Iterable[Item | Work]) -> list[Item]:
    body: list[Item] = []
    for item in items:
        if not isinstance(item, Work):
            body.append(item)
        elif item.cycles:
            if body and isinstance(last := body[-1], _Computing):
                item = total([last.work, item])
                body.pop()
            body.append(_Computing(ceil(item.cycles), COMPUTE, item))
    return body


def _with_locks(script: Script, costs: Costs) -> Script:
    nodes: list[Node] = []

    def compute(cycles: float) -> None:
        if nodes and isinstance(last := nodes[-1], Spend):
            nodes[-1] = Spend(last.cycles + ceil(cycles), COMPUTE)
        elif cycles:
            nodes.append(Spend(ceil(cycles), COMPUTE))

    for node in script.nodes:
        if isinstance(node, Repeat) and (node.body.taken or node.body.given):
            nodes.append(Repeat(node.trips, _with_locks(node.body, costs)))
        elif isinstance(node, Repeat):
            compute(node.trips * _work_of(node.body).cycles)
        elif isinstance(node, Spend):
            compute(node.cycles)
        else:
            nodes.append(node)
    # Charging a block's lock operations with its first arithmetic leaves one event for each trip.
    locks = round(costs.lock * sum(isinstance(node, Take | Give) for node in nodes))
    for at, node in enumerate(nodes):
        if isinstance(node, Spend):
            nodes[at] = Spend(node.cycles + locks, COMPUTE)
            break
    else:
        compute(locks)
    return Script(nodes)


def _bound(script: Script, image: CoreImage) -> tuple[Script, list[PortBinding[Hashable]]]:
    """A kernel's script on one core: with its locks, its cascades and its gate."""
    ports: list[PortBinding[Hashable]] = []
    cascades, passing = {}, {}
    for port, (binding, produces) in enumerate(zip(image.ports, image.kernel.produces, strict=True)):
        waiting = Activity("wait for room in" if produces else "wait for data of", repr(binding.fifo), busy=False)
        if binding.acquire and binding.release:
            locks = (binding.acquire.tile, binding.acquire.number), (binding.release.tile, binding.release.number)
            ports.append(PortBinding(*locks, waiting))
        else:
            offered, taken = (binding.fifo, "offered"), (binding.fifo, "taken")
            ports.append(PortBinding(taken, offered, waiting) if produces else PortBinding(offered, taken, waiting))
            cascades[port] = produces
            cycles = ceil(binding.slots[0].nbytes / CASCADE_BYTES)
            passing[port] = Spend(cycles, Activity("cascade", repr(binding.fifo)))
    script = with_handshakes(script, cascades, passing)
    if image.gate:
        script = Script([Take(len(ports)), *script.nodes])
        ports.append(PortBinding((image.gate.tile, image.gate.number), waiting=_GATE))
    return script, ports
