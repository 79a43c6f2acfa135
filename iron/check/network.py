"""One launch of a design as a network of processes, for the deadlock check and for ordering the host's transfers.

There is a process for each core, each connection between DMA channels, and each channel of the host. Every
semaphore has one giver and one taker, so the network is determinate: whether it finishes does not depend on
timing, and one run decides. Streams are given no room at all, which is safe because more room never causes a
deadlock.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from iron.check.balance import Counts
from iron.dataflow.components import cyclic_components
from iron.dataflow.engine import Blockage, Engine
from iron.dataflow.script import Process
from iron.ir import limits
from iron.ir.connection import Connection, Terminal
from iron.ir.graph import Depth, End, Graph, RingId
from iron.ir.runs import Dependence


class Meaning(Enum):
    """What a semaphore counts."""

    FULL = auto()
    """Objects ready in a ring."""
    FREE = auto()
    """Empty buffers in a ring."""
    OFFERED = auto()
    """Words for which the host has started a transfer."""
    READY = auto()
    """Words that the array is ready to exchange with the host."""
    ORDER = auto()
    """Words that one host channel has finished, for another that waits on it."""
    GATE = auto()
    """Parameters handed to a core, which lets it start."""


class Semaphore(Struct, frozen=True, eq=False):
    """A count that one process gives to and one takes from. Most stand for a lock."""

    meaning: Meaning
    end: End | None = None
    scale: int = 1
    """Units for each buffer."""
    objects: int = 0
    """Initial objects in the ring."""
    ring: RingId | None = None

    def initial(self, depths: Mapping[RingId, Depth]) -> int:
        """Its value when a launch begins."""
        if self.meaning is Meaning.FREE:
            return (depths[self.ring].count - self.objects) * self.scale if self.ring else 0
        return self.objects * self.scale

    @property
    def carries_data(self) -> bool:
        """Whether taking from it proves that the giver got that far, whatever room the streams have."""
        return self.meaning in (Meaning.FULL, Meaning.OFFERED, Meaning.GATE)


class Participant(Process[int], frozen=True, eq=False):
    """A process, with the part of the design that it stands for. Its semaphores are known by number."""

    subject: str | Connection | HostChannel
    """A core's name, a connection, or a channel of the host."""


class HostWait(NamedTuple):
    """Word `start` of a channel may not move until `until` words of another have."""

    start: int
    other: HostChannel
    until: int
    reason: Dependence


class HostChannel:
    """A shim channel's place in the network. Positions count the words that it moves."""

    def __init__(
        self, terminal: Terminal | None, offered: int, ready: int, order: list[tuple[int, int]], rounds: int
    ) -> None:
        """The sending of parameters is a channel too. It has no terminal and no semaphores, and moves one word."""
        self.terminal, self.offered, self.ready = terminal, offered, ready
        self.order = order
        """(placeholder, words) for each turn of a round, where several FIFOs share the channel."""
        self.waits: list[HostWait] = []
        """In the order of their starts."""
        self._turns: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """Where each turn of a placeholder starts in a round: among its own words, and among all."""
        self._own_words: Counter[int] = Counter()
        self._round_words = 0
        for placeholder, words in order:
            self._turns[placeholder].append((self._own_words[placeholder], self._round_words))
            self._own_words[placeholder] += words
            self._round_words += words
        self.words = rounds * self._round_words

    def position(self, placeholder: int, word: int) -> int:
        """Where a word of one placeholder falls among those of all that share the channel."""
        rounds, within = divmod(word, self._own_words[placeholder])
        turns = self._turns[placeholder]
        own_start, start = turns[bisect_right(turns, within, key=itemgetter(0)) - 1]
        return rounds * self._round_words + start + within - own_start


class Network(Struct, frozen=True, eq=False, dict=True):
    """The processes and semaphores of one launch. `network_building.py` makes it."""

    graph: Graph
    counts: Counts
    semaphores: Sequence[Semaphore]
    processes: Sequence[Participant]
    channels: Mapping[int, HostChannel]
    """By placeholder."""
    gates: Mapping[str, int]
    """The gate of each core that waits for the launch's parameters."""

    def with_depths(self, depths: Mapping[RingId, Depth]) -> Network:
        """The same network, with other numbers of buffers in its rings."""
        return replace(self, graph=replace(self.graph, depths=depths))

    def stalls(self, depths: Mapping[RingId, Depth]) -> dict[int, Blockage[int]]:
        """The processes that cannot finish with these depths, by number, leaving out those that are on no cycle.

        Raises `TooLong` if that is not decided within `limits.STEPS`.
        """
        stalls = {}
        initial = dict(enumerate(self.initial_values(depths))) if self._components else {}
        for component in self._components:
            numbers = list(component)
            for member, stall in Engine(list(component.values()), initial).run(limits.STEPS).items():
                stalls[numbers[member]] = stall
        return stalls

    def initial_values(self, depths: Mapping[RingId, Depth]) -> list[int]:
        """The value of each semaphore when a launch begins."""
        return [semaphore.initial(depths) for semaphore in self.semaphores]

    @cached_property
    def givers(self) -> Mapping[int, tuple[int, int]]:
        """For each semaphore that is given to, the process and the port that do."""
        return {
            process.target(port): (number, port)
            for number, process in enumerate(self.processes)
            for port in process.script.given
        }

    @cached_property
    def host_channels(self) -> list[HostChannel]:
        return list(dict.fromkeys(self.channels.values()))

    @cached_property
    def _components(self) -> list[dict[int, Process[int]]]:
        return cyclic_components(self.processes)
