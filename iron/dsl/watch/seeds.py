"""Telling whether the random generators that a block makes are seeded, which only the running code shows.

A generator with a seed gives the same numbers on every trip. One without asks the system for entropy. Python's
profiling hook sees that happen, and is set only during a block that may make a generator.
"""

import os
import sys
from contextlib import ExitStack
from types import FrameType

from iron.dsl.arguments import refuse


def can_check_seeds() -> bool:
    """Whether the hook is free, as it is unless a profiler runs."""
    return sys.getprofile() in (None, _refuse_entropy)


def check_seeds(until: ExitStack) -> None:
    """Refuse every generator without a seed, until the stack is closed."""
    until.callback(sys.setprofile, sys.getprofile())
    sys.setprofile(_refuse_entropy)


def _refuse_entropy(frame: FrameType, event: str, function: object) -> None:
    if event == "c_call":
        is_unseeded = function is os.urandom
    else:
        is_unseeded = event == "call" and frame.f_code.co_qualname == "Random.seed" and frame.f_locals.get("a") is None
    if is_unseeded:
        raise refuse(
            "this makes a random generator without a seed inside a block whose body Python runs exactly once",
            "give it a seed; for other numbers on each trip, make them all an iron.constant() before the block",
        )
