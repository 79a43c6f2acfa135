"""How much stack a function may need when Peano compiles it, for values that its registers cannot hold."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from iron.ir.program import REGISTER, Function, Instruction, Loop, Multiply, definitions, uses, walk

_VECTOR_FILE = 12 * REGISTER
"""The accumulators are left out, as a margin for the register allocator."""
_FRAMES = 256
"""The core's own variables, and saved registers."""


@lru_cache(maxsize=1024)
def stack_needed(function: Function) -> int:
    """An estimate of the bytes that Peano spills in a function, from the values that are live at once."""
    steps = list(walk(function.body))
    sizes = {value.name: value.nbytes for step in steps for value in definitions(step)}
    # A block of matrix results is chosen to fit the accumulators.
    blocks = {step.result for step in steps if isinstance(step, Multiply) and (step.shape or step.a.nbytes > REGISTER)}
    carries = [c for step in steps if isinstance(step, Loop) for c in step.carries if c.next in blocks]
    sizes |= {value.name: 0 for value in blocks.union(*carries)}
    return _FRAMES + max(_peak(function.body, set(), sizes) - _VECTOR_FILE, 0)


def _peak(body: Sequence[Instruction], live: set[str], sizes: Mapping[str, int]) -> int:
    """The most bytes that are live at once, given what is live afterwards. It changes `live`."""
    peak, total = 0, sum(sizes.get(name, 0) for name in live)
    for step in reversed(body):
        inner = list(walk([step])) if isinstance(step, Loop) else [step]
        for each in inner:
            for name in uses(each) - live:
                live.add(name)
                total += sizes.get(name, 0)
        for each in inner:
            for value in definitions(each):
                if value.name in live:
                    live.remove(value.name)
                    total -= sizes[value.name]
        if isinstance(step, Loop):
            firsts, nexts = ({carry[n].name for carry in step.carries} for n in (1, 2))
            peak = max(peak, _peak(step.body, live - firsts | nexts, sizes))
        peak = max(peak, total)
    return peak
