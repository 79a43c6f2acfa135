"""The search for a loop's kernel: the lowest initiation interval at which its body has a usable schedule.

This is the one scheduler of loops. The greedy scheduler goes up from the lower bound until an interval works, and for a
short body the exact search then goes down again while it can.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

from iron.codegen.machine.dependences import Operation, Place
from iron.codegen.machine.scheduling.blocks import schedule_block, shifted
from iron.codegen.machine.scheduling.modulo import (
    Body,
    Bound,
    Matrix,
    fits_itself,
    from_zero,
    heights,
    iterative_schedule,
    shaken,
    span,
)
from iron.codegen.machine.scheduling.search import Search
from iron.ir.whole_numbers import divided_up

_COPIED_INSTRUCTIONS = 400
"""About how many instructions prologue and epilogue may add, out of 16 KiB of program memory."""
_SHORT_BODY = 64
"""In instructions. A short body is worth several tries at every interval."""
_STRIDE, _DENSE_STRIDE = 1.1, 1.03
"""For a long body: the ratio of one interval tried to the last."""
_STEPS_PER_PAIR, _STEPS_PER_TRIP, _MOST_STEPS = 1.25, 300, 3000
"""What the search may spend on one interval: for each pair of instructions, for each trip, and in all."""
_SPARE_CYCLES = 4
_DENSE_SHAKE = 8
"""By how many places the order of a dense body is shuffled."""

_GAPS = "the gaps that slots, ports and latencies leave"
_REGISTERS = "the number of registers"

Registers = TypeVar("Registers")


class Version(NamedTuple, Generic[Registers]):
    """One way to write a loop's body."""

    body: Body
    assign: Callable[[int, Sequence[Place]], Registers | None] | None = None
    """Finds the registers for a schedule at an interval, if they suffice. None if they are fixed."""
    obstacle: str = _GAPS
    """What to blame if it has no schedule."""


class Renaming(Protocol[Registers]):
    """Offers versions of a body in which the values within a trip get their registers after scheduling."""

    def bound(self) -> Bound: ...

    def versions(self, ii: int) -> Iterator[Version[Registers]]: ...


class ModuloKernel(NamedTuple):
    """The modulo schedule of a loop, in which a trip starts every `ii` cycles."""

    ii: int
    rotations: Sequence[Sequence[Place]]
    """One schedule, cut into stages in each way worth trying."""
    bound: Bound
    limit: str
    """What kept the interval from being lower."""

    @property
    def stages(self) -> int:
        return max(1, divided_up(span(self.rotations[0]), self.ii))


def serial_kernel(body: Body, bound: Bound, limit: str) -> ModuloKernel:
    """A kernel in which each trip is over before the next starts."""
    places, length = schedule_block(body.ops, body.inside)
    return ModuloKernel(max(length, 1), [places], bound, limit)


def find_kernel(
    body: Body, trips: int, renaming: Renaming[Registers] | None = None
) -> tuple[ModuloKernel, Registers | None]:
    """For a body with fixed registers that runs at least `trips` times. Gives the new registers too, if it took any."""
    finder = _Finder(body, trips, renaming)
    found = finder.lower_by_search(finder.climb()) if finder.is_short else finder.stride()
    limit = finder.bound.reason
    if found.ii > finder.bound.ii:
        limit = finder.obstacles.get(max((ii for ii in finder.obstacles if ii < found.ii), default=0), _GAPS)
    return ModuloKernel(found.ii, found.rotations, finder.bound, limit), found.registers


class _Found(NamedTuple, Generic[Registers]):
    ii: int
    rotations: Sequence[Sequence[Place]]
    version: Version[Registers]
    registers: Registers | None


class _Finder(Generic[Registers]):
    def __init__(self, body: Body, trips: int, renaming: Renaming[Registers] | None) -> None:
        self.fixed: Version[Registers] = Version(body)
        self.trips, self.renaming = trips, renaming
        self.bound = renaming.bound() if renaming else body.bound()
        self.is_short = len(body.ops) <= _SHORT_BODY
        self.is_dense = sum(op.choices[0].slot == "vec" for op in body.ops) >= self.bound.ii
        """Whether it could multiply in every cycle, as a product does. An interval near the bound will do."""
        self.most_stages = min(trips, 2 + _COPIED_INSTRUCTIONS // len(body.ops))
        self.obstacles: dict[int, str] = {}
        """Why each interval that was tried has failed."""

    def climb(self) -> _Found[Registers]:
        """Every interval at first, and then ever longer strides."""
        ii = self.bound.ii
        while not (found := self._greedy(ii)):
            ii += 1 + min(ii // 10, (ii - self.bound.ii) // 2)
        return found

    def stride(self) -> _Found[Registers]:
        """Each try of a long body is costly. Its trips can always run one after another, which caps the interval."""
        kernel = serial_kernel(self.fixed.body, self.bound, "")
        serial = _Found(kernel.ii, kernel.rotations, self.fixed, None)
        ii = self.bound.ii
        while ii < serial.ii:
            if found := self._greedy(ii):
                return min(serial, found, key=self._cycles)
            ii = max(ii + 1, round(ii * (_DENSE_STRIDE if self.is_dense else _STRIDE)))
        return serial

    def _cycles(self, found: _Found[Registers]) -> int:
        """Of the whole loop. With few trips, a longer schedule can lose what its lower interval gains."""
        return (self.trips - 1) * found.ii + span(found.rotations[-1])

    def lower_by_search(self, found: _Found[Registers]) -> _Found[Registers]:
        """Each search starts from the schedule that the last one found."""
        body = found.version.body
        steps = min(round(_STEPS_PER_PAIR * len(body.ops) ** 2), _STEPS_PER_TRIP * self.trips, _MOST_STEPS)
        for ii in range(found.ii - 1, self.bound.ii - 1, -1):
            if self.obstacles.get(ii) == _REGISTERS or (paths := self._paths(body, ii)) is None:
                break
            horizon = min(self.most_stages * ii, int(paths.max()) + 2 * ii + _SPARE_CYCLES)
            places = Search(body.ops, ii, paths, horizon).solve(steps, hint=found.rotations[-1])
            if not places or not (better := self._usable(found.version, ii, from_zero(places))):
                break
            found = better
        return found

    def _greedy(self, ii: int) -> _Found[Registers] | None:
        self.obstacles[ii] = _GAPS
        for version in self.renaming.versions(ii) if self.renaming else ():
            if version.body.alone.max() >= self.most_stages * ii:
                self.obstacles[ii] = f"its latency, over at most {self.most_stages} stages"
                return None
            if self.obstacles[ii] != _REGISTERS:
                self.obstacles[ii] = version.obstacle
            if found := self._schedule(version, ii):
                return found
        return self._schedule(self.fixed, ii)

    def _schedule(self, version: Version[Registers], ii: int) -> _Found[Registers] | None:
        ops, paths = version.body.ops, self._paths(version.body, ii)
        if paths is None:
            return None
        for places in self._attempts(ops, ii, paths):
            if places and (found := self._usable(version, ii, places)):
                return found
        return None

    def _attempts(self, ops: Sequence[Operation], ii: int, paths: Matrix) -> Iterator[list[Place] | None]:
        """The greedy schedule under one order of the operations after another."""
        attempt, in_order = partial(iterative_schedule, ops, ii, paths), range(len(ops))
        # From the bottom up, values are made just in time; and in program order they are known to fit the registers.
        if self.is_short:
            yield attempt(heights(paths.T), -1)
        yield attempt(in_order, -1)
        if self.is_dense:
            yield attempt(in_order[::-1], 1)
            yield attempt(shaken(in_order, _DENSE_SHAKE), -1)
        if self.is_short and ii <= self.bound.ii + 2:
            yield attempt(heights(paths), 1)
            yield attempt(shaken(heights(paths.T), ii / 2), -1)

    def _paths(self, body: Body, ii: int) -> Matrix | None:
        """None if it is plain that the body has no schedule at this interval."""
        paths = body.paths(ii) if ii >= body.resource_bound.ii else None
        if paths is None or paths.max() >= self.most_stages * ii:
            return None
        kinds = {op.choices: op for op in body.ops}.values()
        return paths if all(fits_itself(op, ii) for op in kinds) else None

    def _usable(self, version: Version[Registers], ii: int, places: Sequence[Place]) -> _Found[Registers] | None:
        rotations = _rotations(version.body.ops, ii, places, self.most_stages)
        if not rotations:
            return None
        registers = None
        if version.assign and (registers := version.assign(ii, rotations[0])) is None:
            self.obstacles[ii] = _REGISTERS
            return None
        return _Found(ii, rotations, version, registers)


def _rotations(ops: Sequence[Operation], ii: int, places: Sequence[Place], most_stages: int) -> list[list[Place]]:
    """The schedule with its spare cycles all in the prologue, where they are left out, and all in the epilogue.

    A branch has to go where its delay slots end the kernel. A store of part of a word must not be in the last bundle,
    from which silicon has been seen to drop it.
    """
    shifts = [-span(places) % ii, 0]
    if ops[-1].delay_slots:
        shifts = [(-ops[-1].settles - places[-1].cycle) % ii]
    part_words = [i for i, op in enumerate(ops) if op.memory and op.memory.last > op.memory.first]
    rotations = []
    for shift in dict.fromkeys(shifts):
        rotated = shifted(places, shift)
        if span(rotated) <= most_stages * ii and all(rotated[i].cycle % ii != ii - 1 for i in part_words):
            rotations.append(rotated)
    return rotations
