"""Register allocation in program order: colour the registers of each file, and spill what does not fit.

Every function gets an allocation here. The pipeliner may then do better for the values within a loop.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from iron.codegen.machine.allocation.colouring import Colouring, LiveRange, hardest_first
from iron.codegen.machine.allocation.liveness import Liveness
from iron.codegen.machine.allocation.pressure import Cost, excess, worth
from iron.codegen.machine.allocation.spilling import recipe, spill, writers_of
from iron.codegen.machine.code import ACCUMULATOR, VECTOR, Item, Register, codes, pipelined_loops
from iron.codegen.machine.target import Target

_CROWDED = {VECTOR: (10, 2), ACCUMULATOR: (20, 12)}
"""If a long loop's invariants take more parts than the first number, they are cut down to the second."""
_LONG_LOOP = 20
_REMAKING_IS_CHEAPER = 3
"""To make a constant afresh costs so many times less than to store and load a value."""


def allocate(items: list[Item], target: Target) -> tuple[dict[Register, int], Liveness]:
    """The start of each register, and their liveness. Changes `items` where it spills."""
    live = Liveness(items)
    victims = list(_crowding(items, live))
    while True:
        if victims:
            spill(items, victims, target)
            live = Liveness(items)
        places, victims = _colour(items, live, target)
        if not victims:
            return places, live


def _colour(items: list[Item], live: Liveness, target: Target) -> tuple[dict[Register, int], list[Register]]:
    """Places for all registers, or else those that must be spilled before the next try."""
    writers, hints = writers_of(items), _copy_partners(items)

    def cost(register: Register) -> float:
        uses = live.uses[register]
        return uses / _REMAKING_IS_CHEAPER if recipe(register, writers[register]) else uses

    heads = sum(live.heads.values())
    by_file = defaultdict(list)
    for demand in hardest_first((_demand(register, live) for register in live.uses), heads | live.calls):
        by_file[demand.register.file].append(demand)
    victims = []
    for file, demands in by_file.items():
        victims += excess(demands, target.capacity(file), len(target.preserved(file)), live.calls, cost)
    if victims:
        return {}, victims
    places: dict[Register, int] = {}
    for file, demands in by_file.items():
        colouring = Colouring(target, file, live.calls, hints)
        if not all(colouring.place(demand, spread=not demand.times & heads) for demand in demands):
            colouring = Colouring(target, file, live.calls, hints)
            victims += _pack(demands, colouring, cost)
        places |= colouring.places
    return places, victims


def _demand(register: Register, live: Liveness) -> LiveRange:
    if loop := live.loop_of.get(register):
        # The zeros are made by filling the whole register just before the loop.
        return LiveRange(register, live.of(register), (live.heads[loop], live.bodies[loop]))
    return LiveRange(register, live.of(register))


def _copy_partners(items: list[Item]) -> dict[Register, list[Register]]:
    partners = defaultdict(list)
    for code in codes(items):
        if (copy := code.copy) and copy[0].is_whole and copy[1].is_whole:
            to, source = copy[0].register, copy[1].register
            partners[to].append(source)
            partners[source].append(to)
    return partners


def _pack(demands: Sequence[LiveRange], colouring: Colouring, cost: Cost) -> list[Register]:
    """Place all that can be, and give those that must go. Each is the least valuable of those in the way."""
    placed: dict[Register, LiveRange] = {}
    victims: list[Register] = []
    for demand in demands:
        register = demand.register
        while not colouring.place(demand, spread=False):
            wanted = {start + n for start in colouring.target.starts(register) for n in range(register.size)}
            times = _occupied(demand)
            rivals = [
                rival
                for other, rival in placed.items()
                if _occupied(rival) & times and other.spillable and colouring.places[other] in wanted
            ]
            if register.spillable:
                rivals.append(demand)
            if not rivals:
                assert victims, f"one instruction needs too many {register.file} registers"
                return victims
            # A register with zeros in its upper half comes free only when all the values that take turns in it go.
            victim = min(rivals, key=lambda rival: (bool(rival.zeros) != bool(demand.zeros), worth(rival, cost)))
            victims.append(victim.register)
            if victim is demand:
                break
            del placed[victim.register]
            colouring.remove(victim, placed.values())
        else:
            placed[register] = demand
    return victims


def _occupied(demand: LiveRange) -> int:
    return demand.times | demand.zeros[1] if demand.zeros else demand.times


def _crowding(items: list[Item], live: Liveness) -> Iterator[Register]:
    """The invariants that would leave a long loop too few registers to overlap its trips."""
    long_loops = [loop for loop in pipelined_loops(items) if len(loop.body) > _LONG_LOOP]
    for loop in long_loops:
        written = writers_of(loop.body)
        reads = Counter(source.register for code in codes(loop.body) for source in code.reads)
        invariants = [register for register in live.lasting[loop] if register not in written]
        # One with padding would take two instructions to bring back, so it counts double.
        invariants.sort(key=lambda register: reads[register] * (2 if register.padded else 1), reverse=True)
        for file, (most, kept) in _CROWDED.items():
            registers = [register for register in invariants if register.file == file]
            if sum(register.size for register in registers) <= most:
                continue
            total = 0
            for register in registers:
                total += register.size
                if total > kept:
                    yield register
