"""Register allocation in program order: coalesce the copies that carry values round loops, colour, and spill.

Every function gets an allocation here. The pipeliner may then do better for the values within a loop.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import accumulate, count
from operator import or_

from iron.codegen.machine.code import Code, Item, Register, Slice, blocks, codes, hardware_loops
from iron.codegen.machine.colouring import Colouring, Demand, hardest_first
from iron.codegen.machine.liveness import Liveness
from iron.codegen.machine.spilling import recipe, spill, writers_of
from iron.ir.program import Unsupported

_CROWDED = {"vector": (10, 2), "accumulator": (20, 12)}
"""If a long loop's invariants take more parts than the first number, they are cut down to the second."""
_LONG_LOOP = 30


def coalesce(items: list[Item]) -> None:
    """Merge the two ends of a copy, and a carried accumulator with its next value, wherever their lives are apart."""
    masks = Liveness(items).masks

    def merge(small: Slice, into: Slice) -> bool:
        a, b = small.register, into.register
        if a is b or small != a.whole or a.bank != b.bank or any(r.argument or r.zero_top or r.padded for r in (a, b)):
            return False
        pairs = list(zip(small.parts, into.parts, strict=True))
        if (a.starts and a.starts != b.starts) or any(masks[ours] & masks[theirs] for ours, theirs in pairs):
            return False
        for ours, theirs in pairs:
            masks[theirs] |= masks[ours]
        a.merged, b.carried, b.file = into, a.carried or b.carried, b.bank
        return True

    for code in codes(items):
        if code.family.split(".")[0] in ("vmac", "vmsc", "vadd", "vsub") and code.writes[0].register.file != "vector":
            result, addend = code.writes[0], code.reads[0]
            if addend.register.carried:
                merge(result, addend)
    for code in codes(items):
        if (copy := code.copy) and not merge(*copy):
            merge(*reversed(copy))
    for block in blocks(items):
        block[:] = [item for item in block if not (isinstance(item, Code) and item.copy and len(set(item.copy)) == 1)]


def demands_of(live: Liveness) -> list[Demand]:
    def demand(register: Register) -> Demand:
        if loop := live.loop_of.get(register):
            # The zeros are made by filling the whole register just before the loop.
            return Demand(register, live.of(register), (live.heads[loop], live.bodies[loop]))
        return Demand(register, live.of(register))

    return [demand(register) for register in live.uses]


def allocate(items: list[Item]) -> dict[Register, int]:
    """Changes `items` where it spills."""
    slots = count()
    if crowding := list(_crowding(items)):
        spill(items, crowding, slots)
    while True:
        live, writers = Liveness(items), writers_of(items)
        hints = defaultdict(list)
        for to, source in filter(None, (code.copy for code in codes(items))):
            if to == to.register.whole and source == source.register.whole:
                hints[to.register].append(source.register)
                hints[source.register].append(to.register)
        # Reading a spilled constant costs less than storing and loading a value.
        costs = {r: uses / (3 if recipe(r, writers[r]) else 1) for r, uses in live.uses.items()}
        heads = reduce(or_, live.heads.values(), 0)
        by_file = defaultdict(list)
        for demand in hardest_first(demands_of(live), heads):
            by_file[demand.register.bank].append(demand)
        places: dict[Register, int] = {}
        victims = []
        for demands in by_file.values():
            colouring = Colouring(hints)
            if not all(colouring.place(demand, spread=not demand.times & heads) for demand in demands):
                colouring = Colouring(hints)
                victims += _pack(demands, colouring, costs)
            places |= colouring.places
        if not victims:
            return places
        spill(items, victims, slots)


def _crowding(items: list[Item]) -> Iterator[Register]:
    """The invariants that would leave a long loop too few registers to overlap its trips."""
    long_loops = [loop for loop in hardware_loops(items) if len(loop.body) > _LONG_LOOP]
    live = Liveness(items if long_loops else [])
    for loop in long_loops:
        written = writers_of(loop.body)
        reads = Counter(source.register for code in codes(loop.body) for source in code.reads)
        lasting = [r for r in live.uses if r not in written and any(mask & live.heads[loop] for mask in live.of(r))]
        for file, (most, kept) in _CROWDED.items():
            registers = sorted((r for r in lasting if r.bank == file), key=lambda r: -reads[r] * (1 + r.padded))
            totals = list(accumulate(register.size for register in registers))
            if totals and totals[-1] > most:
                yield from (register for register, total in zip(registers, totals, strict=True) if total > kept)


def _pack(demands: list[Demand], colouring: Colouring, costs: Mapping[Register, float]) -> list[Register]:
    """Place all that can be, and give those that must go. Each is the cheapest to spill of those in the way."""
    placed: dict[Register, Demand] = {}
    victims: list[Register] = []
    for demand in demands:
        placed[demand.register] = demand
        while demand.register in placed and not colouring.place(demand, spread=False):
            rivals = [d for d in placed.values() if (d.times | d.zeros[1]) & (demand.times | demand.zeros[1])]
            points = (1 << n for n in range(demand.times.bit_length()) if demand.times >> n & 1)
            fullest = max(points, key=lambda point: sum(d.register.size for d in rivals if d.times & point))
            rivals = [d for d in rivals if d.register.spillable and not d.register.argument]
            if not rivals and victims:
                return victims
            if not rivals:
                raise Unsupported(f"it needs too many {demand.register.bank} registers at once")
            victim = max(rivals, key=lambda d: (bool(d.times & fullest), d.times.bit_count() / costs[d.register]))
            victims.append(placed.pop(victim.register).register)
            if victim is not demand:
                colouring.remove(victim, placed.values())
    return victims
