"""Actors, the locks that they wait on, and the order in which they run."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable
from typing import Any

from iron.device.tiles import LOCK_MAX
from iron.ir.diagnostics import SimulationError

Action = tuple[Callable[..., object], tuple[Any, ...]]
"""A change to memory: a function and its arguments."""


class Actor:
    """Something that runs until it must wait."""

    queued = False

    def step(self) -> None:
        raise NotImplementedError


class Scheduler:
    """Runs woken actors in turn or, given a seed, in random order."""

    def __init__(self, seed: int | None) -> None:
        self.ready: deque[Actor] = deque()
        self.rng = None if seed is None else random.Random(seed)
        self.tape: list[Action] | None = None
        """While there is one, every change to memory is also appended to it."""
        self.host_words = 0
        self.core_steps = 0
        self.copies = 0

    def wake(self, actor: Actor) -> None:
        if not actor.queued:
            actor.queued = True
            self.ready.append(actor)

    def do(self, function: Callable[..., object], *args: object) -> None:
        """Change memory by calling a function."""
        function(*args)
        if self.tape is not None:
            self.tape.append((function, args))

    def perform(self, action: Action) -> None:
        """Like `do`, for a copy that is made many times, so that the tape holds it only once."""
        action[0](*action[1])
        self.copies += 1
        if self.tape is not None:
            self.tape.append(action)

    def run(self, steps: int, done: Callable[[], object]) -> None:
        """Give actors so many turns, or fewer if none is ready or `done` holds."""
        ready, rng = self.ready, self.rng
        while ready and steps and not done():
            if rng:
                ready.rotate(rng.randrange(len(ready)))
            actor = ready.popleft()
            actor.queued = False
            actor.step()
            steps -= 1


class LockState:
    """One of the hardware's counting locks."""

    __slots__ = ("name", "scheduler", "value", "waiters")

    def __init__(self, scheduler: Scheduler, name: str) -> None:
        self.scheduler, self.name, self.value = scheduler, name, 0
        self.waiters: list[Actor] = []

    def acquire(self, operand: int, actor: Actor) -> bool:
        """A negative operand takes that much; any other waits for that value, and leaves it."""
        if operand < 0 and self.value + operand >= 0:
            self.value += operand
            return True
        if self.value == operand:
            return True
        if actor not in self.waiters:
            self.waiters.append(actor)
        return False

    def add(self, amount: int) -> None:
        self.value += amount
        if not 0 <= self.value <= LOCK_MAX:
            raise SimulationError(f"{self.name} would count to {self.value}, outside 0..{LOCK_MAX}")
        if self.waiters:
            for actor in self.waiters:
                self.scheduler.wake(actor)
            self.waiters.clear()
