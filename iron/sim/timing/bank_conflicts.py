"""The cycles that a core loses when two of its accesses want one bank of memory in the same cycle.

The code says which buffers meet, and the physical design where they lie. A FIFO's object is in another buffer on
each trip, so the script is followed through every position that the rings are in together.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import product
from math import gcd, lcm, prod

from iron.codegen.machine.cycles import STACK
from iron.codegen.main_function import symbols
from iron.dataflow.script import CountedLoop, Give, Script
from iron.device.tiles import Coord
from iron.ir.physical import CoreImage, Storage
from iron.lowering.fit.banks import bank_shares
from iron.sim.timing.issue import Accesses, Issue

BankShares = tuple[tuple[tuple[Coord, int], float], ...]
"""The banks that a buffer lies in, each with its share of it. A bank is its tile, seen from the core, and a number."""
_Heads = tuple[int, ...]
"""For each port, the slot of its oldest object."""


def bank_layout(core: CoreImage) -> dict[str, BankShares]:
    """Where each symbol of a core's code lies. Cores with the same code and layout have the same conflicts."""
    own_first_bank = Coord(0, 0), 0
    layout: dict[str, BankShares] = dict.fromkeys(STACK, ((own_first_bank, 1.0),))
    for symbol, storage in symbols(core).items():
        if isinstance(storage, Storage):
            tile = Coord(storage.tile.col - core.tile.col, storage.tile.row - core.tile.row)
            shares = bank_shares(storage.address, storage.nbytes)
            layout[symbol] = tuple(((tile, bank), share) for bank, share in shares.items())
    return layout


def mean_stalls(script: Script, core: CoreImage, layout: Mapping[str, BankShares]) -> dict[Issue, float]:
    """For each piece of a core's script, the cycles that it loses on average."""
    counter = _StallCounter(core, layout)
    stalls = counter.in_script(script, tuple(port.first for port in core.ports))
    return {piece: stalls[piece] / times for piece, times in script.executions().items() if isinstance(piece, Issue)}


class _StallCounter:
    def __init__(self, core: CoreImage, layout: Mapping[str, BankShares]) -> None:
        self._layout = layout
        self._depths = [len(port.slots) for port in core.ports]
        ports = {slot: number for number, port in enumerate(core.ports) for slot in port.slots}
        self._ports = {symbol: ports[each] for symbol, each in symbols(core).items() if each in ports}
        self._stalls: dict[tuple[str, ...], float] = {}
        self._known: dict[tuple[Script, _Heads], dict[Issue, float]] = {}

    def in_script(self, script: Script, heads: _Heads) -> dict[Issue, float]:
        """All that each piece loses in one run of a script, from this position of the rings."""
        key = script, heads
        if key in self._known:
            return self._known[key]
        stalls = self._known[key] = defaultdict(float)
        for node in script.nodes:
            if isinstance(node, Issue):
                stalls[node] += sum(cycles * self._in_cycle(accesses, heads) for accesses, cycles in node.meetings)
            elif isinstance(node, Give):
                heads = self._moved(heads, {node.port: node.units}, 1)
            elif isinstance(node, CountedLoop):
                steps = node.body.given
                period = lcm(*(self._depths[port] // gcd(self._depths[port], step) for port, step in steps.items()))
                for trip in range(min(period, node.trips)):
                    like_trips = len(range(trip, node.trips, period))
                    for piece, lost in self.in_script(node.body, self._moved(heads, steps, trip)).items():
                        stalls[piece] += like_trips * lost
                heads = self._moved(heads, steps, node.trips)
        return stalls

    def _moved(self, heads: _Heads, steps: Mapping[int, int], times: int) -> _Heads:
        return tuple((head + times * steps.get(port, 0)) % self._depths[port] for port, head in enumerate(heads))

    def _in_cycle(self, accesses: Accesses, heads: _Heads) -> float:
        buffers = tuple([self._buffer(candidates, heads) for candidates in accesses])
        if buffers not in self._stalls:
            self._stalls[buffers] = self._expected_stalls(Counter(buffers))
        return self._stalls[buffers]

    def _expected_stalls(self, buffers: Counter[str]) -> float:
        """A core stalls until its busiest bank has served every access.

        Of a buffer that lies in several banks, every part is taken to be as likely as any other. Accesses to one
        buffer are taken to be close together.
        """
        expected = 0.0
        for placing in product(*(self._layout[buffer] for buffer in buffers)):
            in_bank: Counter[object] = Counter()
            for (bank, _), count in zip(placing, buffers.values(), strict=True):
                in_bank[bank] += count
            expected += prod(share for _, share in placing) * (max(in_bank.values()) - 1)
        return expected

    def _buffer(self, candidates: tuple[str, ...], heads: _Heads) -> str:
        """The code lists a ring's buffers in the order in which its head chooses them."""
        return candidates[heads[self._ports[candidates[0]]]] if len(candidates) > 1 else candidates[0]
