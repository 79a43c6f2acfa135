"""A hardware loop's kernel: modulo scheduling first, and then registers for the values that live within one trip.

There are no rotating registers, so a value must be read before the next trip writes it again. One that is needed for
longer than the interval is handed on through copies.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from iron.codegen.machine.blocks import close_block
from iron.codegen.machine.code import Assignment, Code, Register, Repeat, Slice, codes, move, part_name
from iron.codegen.machine.colouring import Colouring, Demand, hardest_first
from iron.codegen.machine.liveness import Liveness, bits
from iron.codegen.machine.modulo import Body, Bound, fits_itself, heights, iterative_schedule, span
from iron.codegen.machine.pipelining import rotations, searched_kernel
from iron.codegen.machine.timing import Operation, Place

_COPIED_INSTRUCTIONS = 400
"""About how many instructions prologue and epilogue may add, out of 16 KiB of program memory."""
_SHORT_BODY, _LONGEST_BODY = 64, 320
"""In instructions. A short body is worth several tries, and one past the longest would take many seconds."""
_SEARCH_STEPS = 400
_RECOLOURINGS = 6
_USABLE_LIFE = 0.8
"""Of the interval. The rest is for the delays that the scheduler will add."""


class Kernel(NamedTuple):
    body: list[Code]
    ii: int
    turns: list[list[Place]]
    """The same schedule, rotated in each way worth trying."""
    bound: Bound
    limit: str
    """What kept the interval from being lower."""
    places: dict[Register, int]


def _intervals(first: int, instructions: int) -> Iterator[int]:
    """For a short body, every interval at first, and then ever longer strides."""
    ii = first
    while True:
        yield ii
        ii += 1 + (min(ii // 10, (ii - first) // 2) if instructions <= _SHORT_BODY else ii * instructions // 1200)


def _turns(ops: Sequence[Operation], ii: int, places: Sequence[Place], most_stages: int) -> list[list[Place]]:
    """Silicon has been seen to drop a part-word store from a loop's last bundle."""
    risky = [i for i, op in enumerate(ops) if op.memory and op.memory.last > op.memory.first]
    turns = rotations(places, ii) if span(places) <= most_stages * ii else []
    return [turn for turn in turns if all(turn[i].cycle % ii != ii - 1 for i in risky)]


def _schedules(body: Body, ii: int, most_stages: int, thorough: bool) -> Iterator[list[list[Place]]]:
    paths = body.paths(ii) if ii >= body.resource_bound.ii else None
    if paths is None or paths.max() >= most_stages * ii or not all(fits_itself(op, ii) for op in body.ops):
        return
    # From the bottom up, values are made just in time; and in program order they are known to fit the registers.
    ways: list[tuple[Sequence[float], Literal[1, -1]]] = [(range(len(body.ops)), -1)]
    if len(body.ops) <= _SHORT_BODY:
        ways.insert(0, (heights(paths.T), -1))
    if thorough:
        ways += [(heights(paths), 1), (heights(paths.T, ii / 2), -1)]
    found = False
    for priorities, direction in ways:
        places = iterative_schedule(body.ops, ii, paths, priorities, direction)
        if places and (turns := _turns(body.ops, ii, places, most_stages)):
            found = True
            yield turns
    if thorough and not found:
        places = searched_kernel(body, ii, most_stages, _SEARCH_STEPS)
        if places and (turns := _turns(body.ops, ii, places, most_stages)):
            yield turns


def schedule_loop(loop: Repeat, live: Liveness, assignment: Assignment) -> Kernel:
    """`assignment` is right for the body in program order, and is kept for whatever lives beyond one trip."""
    body = list(codes(loop.body))
    inside = live.bodies[loop] ^ live.heads[loop]
    named = dict.fromkeys(s.register for code in body for s in (*code.writes, *code.reads))
    local = {register for register in named if not any(mask & ~inside for mask in live.of(register))}
    outer = {r: at for r, at in assignment.items() if r not in local and any(m & live.bodies[loop] for m in live.of(r))}
    most_stages = min(loop.trips, 2 + _COPIED_INSTRUCTIONS // max(len(body), 1))

    plain = Body([code.operation(outer) for code in body])
    allocated = [code.operation(assignment) for code in body]
    if len(body) > _LONGEST_BODY:
        places, length = close_block(allocated, [0] * len(body), set(), 0)
        return Kernel(body, length, [places], plain.resource_bound, "its length: trips are not overlapped", {})
    lives, fallback = _least_lives(body, plain, local), Body(allocated)
    bound = _renamed(plain, body, outer).bound
    limit = bound.reason
    for ii in _intervals(bound.ii, len(body)):
        if plain.alone.max() >= most_stages * ii:
            limit = f"its latency, over at most {most_stages} stages"
            continue
        attempts, reason = [(body, plain)], "the gaps that slots, ports and latencies leave"
        if len(relayed := _with_relays(body, lives, ii)) > len(body):
            attempts.append((relayed, Body([code.operation(outer) for code in relayed])))
            reason = "values that outlive the interval"
        thorough = len(body) <= _SHORT_BODY and ii <= bound.ii + 2
        for attempt, graph in attempts:
            for turns in _schedules(graph, ii, most_stages, thorough):
                if (colours := _colour(attempt, graph.ops, ii, turns[0], outer)) is not None:
                    return Kernel(attempt, ii, turns, bound, limit, colours)
                reason = "the number of registers"
        for turns in _schedules(fallback, ii, most_stages, False):
            return Kernel(body, ii, turns, bound, limit, {})
        limit = reason
    raise AssertionError("the intervals never end")


def _renamed(plain: Body, body: Sequence[Code], outer: Assignment) -> Body:
    """As it would be with any number of registers for the values within a trip."""
    lasting = {access.register for op in plain.ops for access in op.writes}
    lasting -= {part_name(p) for code in body for s in code.writes if s.register not in outer for p in s.parts}
    return Body(plain.ops, lasting)


def _least_lives(body: Sequence[Code], graph: Body, local: set[Register]) -> dict[tuple[int, Slice], int]:
    """For each read of a local value, how many cycles at least have passed since it was written."""
    paths = graph.alone
    writers: dict[tuple[Register, int], int] = {}
    lives = {}
    for j, code in enumerate(body):
        for read in code.reads:
            if read.register in local and not read.register.carried:
                sources = {writers[part] for part in read.parts if part in writers}
                ages = (int(paths[i, j]) - max(access.cycle for access in graph.ops[i].writes) for i in sources)
                lives[j, read] = max(ages, default=0) + 1
        writers.update((part, j) for written in code.writes for part in written.parts)
    return lives


def _with_relays(body: Sequence[Code], lives: dict[tuple[int, Slice], int], ii: int) -> list[Code]:
    relays: dict[Slice, list[Slice]] = {}
    result: list[Code] = []
    usable = max(_USABLE_LIFE * ii, 2)
    for j, code in enumerate(body):
        operands = []
        for operand in code.operands:
            if isinstance(operand, Slice) and (life := lives.get((j, operand.resolved()), 0)) > ii:
                value = operand.resolved()
                chain, hops = relays.setdefault(value, [value]), int(life / usable)
                while len(chain) <= hops:
                    starts = value.register.starts if value == value.register.whole else None
                    chain.append(Register(value.register.bank, value.size, starts).whole)
                    single = value.register.bank == "r"
                    result.append(move(*(s.part(0) if single else s for s in (chain[-1], chain[-2]))))
                operand = chain[hops]
            operands.append(operand)
        result.append(Code(code.family, operands, code.touches))
    return result


def _colour(
    body: Sequence[Code], ops: Sequence[Operation], ii: int, places: Sequence[Place], outer: Assignment
) -> dict[Register, int] | None:
    """A value occupies an arc of the kernel: from the cycle in which it lands, to the last in which none else may."""
    arcs: dict[str, list[int]] = {}
    for op, at in zip(ops, places, strict=True):
        for write in op.writes:
            arcs.setdefault(write.register, [at.cycle + write.cycle]).append(at.cycle + write.cycle)
        for read in op.reads:
            if read.register in arcs:
                arcs[read.register].append(at.cycle + read.cycle - (read.bypass is None))

    def mask(cycles: Sequence[int]) -> int:
        if not cycles:
            return 0
        unrolled = bits(0, min(max(cycles) - cycles[0] + 1, ii)) << cycles[0] % ii
        return (unrolled | unrolled >> ii) & bits(0, ii)

    always = bits(0, ii)
    demands = [
        Demand(r, [mask(arcs.get(part_name(part), [])) for part in r.whole.parts], (0, always * r.zero_top, 0, 0))
        for r in dict.fromkeys(s.register for code in body for s in code.writes if s.register not in outer)
    ]
    # Whatever finds no place goes first the next time.
    order = hardest_first(demands, 1)
    for _ in range(_RECOLOURINGS):
        colouring = Colouring()
        for register, start in outer.items():
            colouring.put(Demand(register, [always] * register.size), start)
        stuck = next((demand for demand in order if not colouring.place(demand, spread=False)), None)
        if stuck is None:
            return colouring.places
        order.remove(stuck)
        order.insert(0, stuck)
    return None
