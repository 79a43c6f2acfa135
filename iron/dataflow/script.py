"""Scripts: the steps of one process, as a tree of loops with constant trip counts.

A script names semaphores only through port numbers, so that all cores with the same program share one script.
A `Process` binds those ports to the semaphores of a network.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from iron.ir.diagnostics import Loc

Key = TypeVar("Key", bound=Hashable)
"""Whatever a network uses to tell its semaphores apart."""


class Activity(NamedTuple):
    """What a process's time is booked to."""

    verb: str
    subject: str = ""
    busy: bool = True

    def __str__(self) -> str:
        return f"{self.verb} {self.subject}".rstrip()


class Take(Struct, frozen=True):
    """Wait until the semaphore that a port takes from has `units`, and subtract them."""

    port: int
    units: int = 1
    loc: Loc | None = None


class Give(Struct, frozen=True):
    """Add `units` to the semaphore that a port gives to."""

    port: int
    units: int = 1
    loc: Loc | None = None


class Spend(Struct, frozen=True):
    """Be occupied for some cycles."""

    cycles: int
    activity: Activity


class Transmit(Struct, frozen=True):
    """Put words on a stream. If a shim channel is at one end, they move only while it runs a `Serve`."""

    words: int
    latency: int
    """The cycles that the first word takes if the stream has stood still."""
    shim: Hashable | None
    activity: Activity


class Serve(Struct, frozen=True):
    """Run one task of a shim channel, which lasts until `Transmit`s have moved all its words."""

    shim: Hashable
    words: int
    load: float
    """The cycles that each word would take if it had all of host memory's bandwidth."""
    reads: bool
    activity: Activity


class CountedLoop(Struct, frozen=True):
    """Runs its body a known number of times."""

    trips: int
    body: Script


Action = Take | Give | Spend | Transmit | Serve
"""Only a network with a clock may use the last three."""
Node = Action | CountedLoop


class Script:
    """A sequence of actions and loops, with the totals that it takes and gives."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = tuple(nodes)
        self.taken: dict[int, int] = {}
        """The units taken through each port."""
        self.given: dict[int, int] = {}
        for node in self.nodes:
            if isinstance(node, Take):
                self.taken[node.port] = self.taken.get(node.port, 0) + node.units
            elif isinstance(node, Give):
                self.given[node.port] = self.given.get(node.port, 0) + node.units
            elif isinstance(node, CountedLoop):
                for port, units in node.body.taken.items():
                    self.taken[port] = self.taken.get(port, 0) + node.trips * units
                for port, units in node.body.given.items():
                    self.given[port] = self.given.get(port, 0) + node.trips * units
        self._known_needs: dict[tuple[int, int], dict[int, int]] = {}

    def taken_before(self, port: int, units: int) -> dict[int, int]:
        """What has been taken through each port by the time that `units` have been given through one."""
        if (known := self._known_needs.get((port, units))) is not None:
            return known
        at = bisect_left(self._given_so_far[port], units) - 1
        taken = {other: so_far[at] for other, so_far in self._taken_so_far.items()}
        if isinstance(loop := self.nodes[at], CountedLoop):
            whole_trips, rest = divmod(units - self._given_so_far[port][at] - 1, loop.body.given[port])
            for other, in_last_trip in loop.body.taken_before(port, rest + 1).items():
                taken[other] += whole_trips * loop.body.taken[other] + in_last_trip
        self._known_needs[port, units] = taken
        return taken

    @cached_property
    def _taken_so_far(self) -> dict[int, list[int]]:
        """For each port, the units taken before each node."""
        return {port: [0, *accumulate(units_taken(node, port) for node in self.nodes)] for port in self.taken}

    @cached_property
    def _given_so_far(self) -> dict[int, list[int]]:
        return {port: [0, *accumulate(units_given(node, port) for node in self.nodes)] for port in self.given}

    def rewritten(self, change: Callable[[Action], Iterable[Node]]) -> Script:
        """The same loops with each action replaced. Loops that are left empty are dropped."""
        nodes: list[Node] = []
        for node in self.nodes:
            if isinstance(node, CountedLoop):
                nodes += repeated(node.trips, node.body.rewritten(change).nodes)
            else:
                nodes += change(node)
        return Script(nodes)

    def only(self, takes: Container[int] = (), gives: Container[int] = ()) -> Script:
        """Nothing but the takes through some ports and the gives through some."""

        def keep(action: Action) -> list[Node]:
            if isinstance(action, Take) and action.port in takes:
                return [action]
            if isinstance(action, Give) and action.port in gives:
                return [action]
            return []

        return self.rewritten(keep)

    def exchanges(self) -> Iterator[Take | Give]:
        """Every take and give, in the order of execution."""
        for node in self.nodes:
            if isinstance(node, Take | Give):
                yield node
            elif isinstance(node, CountedLoop):
                for _ in range(node.trips):
                    yield from node.body.exchanges()

    def executions(self) -> Counter[Action]:
        """How often each action is executed."""
        counts: Counter[Action] = Counter()
        for node in self.nodes:
            if isinstance(node, CountedLoop):
                for action, times in node.body.executions().items():
                    counts[action] += node.trips * times
            else:
                counts[node] += 1
        return counts


def units_taken(node: Node, port: int) -> int:
    """How many units a node takes from a port, over all its trips."""
    if isinstance(node, CountedLoop):
        return node.trips * node.body.taken.get(port, 0)
    return node.units if isinstance(node, Take) and node.port == port else 0


def units_given(node: Node, port: int) -> int:
    """How many units a node gives to a port, over all its trips."""
    if isinstance(node, CountedLoop):
        return node.trips * node.body.given.get(port, 0)
    return node.units if isinstance(node, Give) and node.port == port else 0


def repeated(trips: int, body: Iterable[Node]) -> list[Node]:
    """A loop in its simplest form, which may be no loop at all."""
    nodes = list(body)
    if trips <= 0 or not nodes:
        return []
    if trips == 1:
        return nodes
    if len(nodes) == 1 and isinstance(inner := nodes[0], CountedLoop):
        return [CountedLoop(trips * inner.trips, inner.body)]
    return [CountedLoop(trips, Script(nodes))]


class PortBinding(Struct, Generic[Key], frozen=True):
    """The semaphores behind one port. For a FIFO's consumer it takes full buffers and gives empty ones."""

    takes: Key | None = None
    gives: Key | None = None
    waiting: Activity = Activity("wait", busy=False)
    """What the time for which a take is blocked is booked to."""


class Ports(Generic[Key]):
    """Numbers the ports of a process while its script is written."""

    def __init__(self) -> None:
        self._numbers: dict[PortBinding[Key], int] = {}

    def number(self, binding: PortBinding[Key]) -> int:
        return self._numbers.setdefault(binding, len(self._numbers))

    def bindings(self) -> list[PortBinding[Key]]:
        return list(self._numbers)


class Process(Struct, Generic[Key], frozen=True, eq=False):
    """A script with its ports bound. In a network, only one process may take from each semaphore."""

    script: Script
    ports: Sequence[PortBinding[Key]]

    def source(self, port: int) -> Key:
        """The semaphore that a port takes from."""
        semaphore = self.ports[port].takes
        assert semaphore is not None
        return semaphore

    def target(self, port: int) -> Key:
        """The semaphore that a port gives to."""
        semaphore = self.ports[port].gives
        assert semaphore is not None
        return semaphore
