"""What a core needs of its tile, and the errors for when that is too much."""

from collections.abc import Sequence
from typing import NamedTuple

from iron.device.tiles import CORE, PROGRAM_BYTES
from iron.ir.diagnostics import DesignError, FitError, Loc
from iron.ir.graph import CoreNode, Graph
from iron.ir.kernel import Acquire, Call, Release, Store, own_buffers, walk
from iron.ir.whole_numbers import rounded_up

ALIGNMENT = 64
"""Of buffers in a core: its widest vector load."""
LOCKS_PER_RING = 2
"""One counts the full buffers, and one the free."""
_MOST_CLAIMS = 24
_LEAST_CODE_BYTES = {Acquire: 4, Release: 4, Store: 8, Call: 16}
"""No instruction is shorter than 4 bytes, so these hold for any back end."""


class Claim(NamedTuple):
    """A line of a budget."""

    what: str
    amount: int
    loc: Loc | None = None


def aligned(nbytes: int) -> int:
    """What a buffer of this size takes of a core's memory."""
    return rounded_up(nbytes, ALIGNMENT)


def over_budget(who: str, unit: str, claims: Sequence[Claim], capacity: int, at: Loc | None, hint: str) -> FitError:
    """The error for claims that add up to more than there is, with a line for each."""
    total = sum(claim.amount for claim in claims)
    message = f"{who} needs {total} {unit} of {capacity}, which is {total - capacity} too many"
    notes = [(claim.loc, f"{claim.amount} for {claim.what}") for claim in claims[:_MOST_CLAIMS]]
    if rest := claims[_MOST_CLAIMS:]:
        notes.append((None, f"{sum(claim.amount for claim in rest)} for {len(rest)} more"))
    return FitError(message, at, notes, hint)


def memory_claims(graph: Graph, core: CoreNode, stack: int, private: bool = True) -> list[Claim]:
    """The stack, the rings, and if asked the locals, which could also live in a neighbour's memory."""
    claims = [Claim("the stack", aligned(stack))] if stack else []
    for end in graph.ends_of(core.name):
        fifo, depth = graph.fifos[end.fifo], graph.depths[end.ring].count
        claims.append(Claim(f"FIFO {fifo.name!r}: {depth} x {fifo.nbytes}", depth * aligned(fifo.nbytes), fifo.loc))
    for number in own_buffers(core.kernel) if private else ():
        buffer = core.kernel.buffers[number]
        what = f"the {buffer.role.value} of {buffer.dtype} {buffer.shape}"
        claims.append(Claim(what, aligned(buffer.nbytes), buffer.loc))
    return claims


def memory_bytes(graph: Graph, core: CoreNode, stack: int, private: bool = True) -> int:
    """The total of `memory_claims`."""
    return sum(claim.amount for claim in memory_claims(graph, core, stack, private))


def core_memory_error(graph: Graph, core: CoreNode, stack: int) -> FitError:
    """The error for a core whose buffers do not fit, with a line for each."""
    claims = memory_claims(graph, core, stack)
    hint = "use smaller objects or a smaller depth, or spread the work over more cores"
    return over_budget(f"core {core.name!r}", "bytes of memory", claims, CORE.memory, core.loc, hint)


def check_program_size(core: CoreNode) -> None:
    """Refuse at once a program that no back end could fit, since compiling it to learn its size would take long."""
    least = sum(_LEAST_CODE_BYTES.get(type(stmt), 0) for stmt in walk(core.kernel.body))
    if least > PROGRAM_BYTES:
        raise DesignError(
            f"the program of core {core.name!r} needs at least {least} bytes of {PROGRAM_BYTES}",
            core.loc,
            hint="Python's range() copies its body for every trip; iron.range() keeps it a loop",
        )
