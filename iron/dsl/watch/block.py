"""Watching one traced block: what it can reach when it begins, and whether that is the same when it ends."""

from __future__ import annotations

import inspect
import sys
from contextlib import ExitStack
from functools import lru_cache, partial
from types import CodeType, FrameType, TracebackType

from iron.dsl.bytecode import ATTRIBUTE_STORES, COMPREHENSIONS, globals_of, listing_of
from iron.dsl.tensor import Tensor
from iron.dsl.traced import TracedInteger
from iron.dsl.tracer import FrameHistory, Tracer
from iron.dsl.values import Stored, TracedValue
from iron.dsl.watch import arrays, seeds
from iron.dsl.watch.contents import UNSET, keeps_caches, same
from iron.dsl.watch.reach import OutOfSight, Reach, VariableScope
from iron.dsl.watch.records import AccessPath, Attributes, HeldContents, Owner, resolved
from iron.dsl.watch.usage import usage_of, usage_of_block
from iron.ir.diagnostics import DesignError, Loc

_CARRY_HINT = (
    "keep the value in an iron.local() declared before the block and assign into it (acc[:] = acc + x), "
    "work it out from the loop variable, or use Python's own range() or if"
)
_HOIST_HINT = (
    "get the value before the block, and use only the result inside; for one on each trip, make them all an "
    "iron.constant() and index it, or use Python's own range() or if"
)
_READS_VARIABLES = frozenset({"eval", "exec", "locals", "globals", "vars"})


class Watch:
    """The state that the innermost block of a tracer can reach. The block starts at position `entry` of a frame."""

    def __init__(self, tracer: Tracer, frame: FrameType, entry: int) -> None:
        self.frame, self.entry, self.listing = frame, entry, listing_of(frame.f_code)
        self._tracer, self._block = tracer, tracer.block
        self._body, self._usage = usage_of_block(self.listing, entry)
        self._history = tracer.histories.setdefault(frame, FrameHistory())
        self._frozen = arrays.FrozenArrays()
        scope = self._scope()
        # pytest rewrites an `assert` to use variables whose names start with @.
        names = [name for name in self._usage.variables | self._usage.globals if not name.startswith("@")]
        self._before = {name: _value_of(name, scope) for name in names}
        try:
            self._reach = self._search(scope, through_caches=False)
        except OutOfSight as unseen:
            raise self._unseen(unseen.route, unseen.reason) from None
        self._behind_caches: Reach | OutOfSight | None = None
        """The same with the code of cached functions, if there are any. That code runs on the first trip at most."""
        try:
            self._behind_caches = self._search(scope, through_caches=True) if self._reach.caches else None
        except OutOfSight as unseen:
            self._behind_caches = unseen
        reaches = [each for each in (self._behind_caches, self._reach) if isinstance(each, Reach)]
        values = [*self._before.values(), *(binding.before for binding in reaches[0].bindings.values())]
        self._stale = {id(value) for value in values if self._cannot_be_used(value)}
        for reach in reaches:
            self._guard_arrays(reach)
        self._hooks = ExitStack()
        if any(reach.needs_seeds_checked for reach in reaches):
            seeds.check_seeds(tracer.on_exit.enter_context(self._hooks))

    def _scope(self) -> VariableScope:
        return VariableScope(self.frame.f_locals, self.frame.f_globals, self.frame.f_builtins)

    def _search(self, scope: VariableScope, *, through_caches: bool) -> Reach:
        reach = Reach(through_caches=through_caches)
        inputs = [name for name in self._before if self.listing.reads_first(name, self.entry + 1, self.entry)]
        reach.add_block(self._usage, scope, inputs)
        reach.add(self._tracer.design, AccessPath("design", "design"), handled=False)
        reach.search()
        return reach

    def _guard_arrays(self, reach: Reach) -> None:
        # Code that could get round the read-only flag, or swallow the error that it causes, needs a comparison.
        may_freeze = not reach.may_catch(ValueError) and not reach.usage.mentions(arrays.GETS_ROUND_READ_ONLY)
        large = {}
        if may_freeze:
            large = {key: array for key, (array, _) in reach.arrays.items() if arrays.is_large(array)}
            for array in self._frozen.freeze(large.values()):
                del large[id(array)]
        may_reshape = reach.is_reflective or not reach.usage.stored_attributes.isdisjoint(arrays.LAYOUT)
        for key, (array, route) in reach.arrays.items():
            if key not in large:
                reach.states.append(HeldContents(array, arrays.array_state, route))
            elif may_reshape:
                reach.states.append(HeldContents(array, arrays.array_layout, route))
        if self._frozen:
            self._tracer.on_exit.push(self._abandon)

    def _abandon(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        """Tracing is over. If the block never came to its end, a write to a frozen array may be why."""
        was_open = bool(self._frozen)
        self._frozen.thaw()
        if was_open and (place := arrays.place_of_write(error, traceback)):
            raise self._error("a NumPy array is changed", place, _CARRY_HINT) from None

    def check(self, end: int, *, repeats: bool, always_runs: bool) -> None:
        """Refuse the block if it changed something that another trip, or the code from position `end` on, may read."""
        self._hooks.close()
        scope = self._scope()
        now = {name: _value_of(name, scope) for name in self._before}
        self._frozen.thaw(value for name, value in now.items() if value is not self._before[name])
        if not repeats:
            self._note_branch(end)
        for name, before in sorted(self._before.items()):
            if not same(before, now[name]):
                self._check_variable(name, now[name], end, repeats, always_runs)
        if fault := self._first_fault(self._reach):
            raise fault
        if any(cache.has_run() for cache, _ in self._reach.caches):
            self._check_caches(always_runs)

    def _note_branch(self, end: int) -> None:
        """An assignment in a branch may not happen, so it does not hide what an earlier block left in the variable."""
        history = self._history
        history.branches |= {(self.entry, end)}
        for (name, earlier_end), error in history.uncertain.items():
            if name in self._before and self.listing.reads_first(name, earlier_end, skips=history.branches):
                raise error

    def _check_variable(self, name: str, value: object, end: int, repeats: bool, always_runs: bool) -> None:
        """Refuse a change to one of the block's own variables, unless nothing can read the new value."""
        if repeats and self._is_carried(name, value):
            raise self._changed_variable(name)
        # Had the block not run, reading a variable that had no value would be an error in Python too.
        if always_runs or (self._before[name] is UNSET and not usage_of(self.frame.f_code).catches):
            return
        if self._is_read_later(name, value, end):
            raise self._changed_variable(name)
        if (name, end) not in self._history.uncertain:
            self._history.uncertain[name, end] = self._changed_variable(name)

    def _first_fault(self, reach: Reach) -> DesignError | None:
        for binding in reach.bindings.values():
            after = binding.value()
            if not same(binding.before, after) and not self._was_not_read(binding.before, after):
                return self._changed(binding.route)
        for record in reach.attributes.values():
            if changed := record.changed_name(partial(self._matters, reach, record)):
                return self._changed(AccessPath(record.route.variable, changed))
        for state in reach.states:
            if state.has_changed():
                return self._changed(state.route)
        for package, route in reach.unloaded.items():
            if package in sys.modules:
                return self._unseen(route, f"{package}, which was not imported when the block began")
        return None

    def _check_caches(self, always_runs: bool) -> None:
        """A cached function has run. Whatever it did, Python does that just once too, if the block is sure to run."""
        behind, caches = self._behind_caches, self._reach.caches
        if isinstance(behind, Reach):
            fault, caches = self._first_fault(behind), behind.caches
        else:
            assert behind is not None
            fault = self._unseen(behind.route, behind.reason)
        if fault and not (always_runs and all(cache.has_kept_all() for cache, _ in self._reach.caches)):
            raise fault
        has_effects = fault is not None and isinstance(behind, Reach)
        for cache, route in caches:
            if not cache.new_results_are_intact(may_call=not has_effects, watched=fault is None):
                raise fault or self._changed(AccessPath(route.variable, f"a result of {route.name}"))

    def _is_carried(self, name: str, value: object) -> bool:
        """Whether the next trip might read the value that this one left in a variable."""
        skips = self._history.branches
        is_read = name in self._reach.words or self.listing.reads_first(name, self.entry + 1, self.entry, skips)
        return is_read and not self._was_not_read(self._before[name], value)

    def _is_read_later(self, name: str, value: object, end: int) -> bool:
        """Whether code after the block might read a variable, and so see a value that the block may not have set."""
        if self.listing.reads_first(name, end, skips=self._history.branches):
            return True
        return name in _shared_variables(self.frame.f_code) and not self._cannot_be_used(value)

    def _was_not_read(self, before: object, after: object) -> bool:
        """Whether using a variable's old value would have been an error, so that the block assigns it first."""
        if before is UNSET and not (self._reach.may_catch(NameError) or self._reach.words):
            return True
        return (before is UNSET or id(before) in self._stale) and self._cannot_be_used(after)

    def _cannot_be_used(self, value: object) -> bool:
        """Whether a value is a traced one whose block has ended, or whose object has been released."""
        kind = type(value)
        if not issubclass(kind, TracedValue | TracedInteger | Tensor):
            return False
        if isinstance(value, TracedValue):
            held = value._value
            if isinstance(held, Stored) and held.lease and held.lease.released:
                return True
            block = held.window.block if isinstance(held, Stored) else held.block
        else:
            block = value._window.block if isinstance(value, Tensor) else value._exact.block  # type: ignore[attr-defined]
        return block is not None and block not in self._tracer.blocks

    def _matters(self, reach: Reach, record: Attributes, name: str) -> bool:
        """Whether the block's code can have changed an attribute. If not, a trusted library did, for its own use."""
        is_stored = name in reach.usage.stored_attributes
        if record.kind is not Owner.MODULE:
            return is_stored or not (keeps_caches(type(record.owner)) and name.startswith("_"))
        if record.owner is self.frame.f_globals and name in self._before:
            return False  # It is one of the block's own variables, which have their own check.
        return is_stored or reach.is_reflective or (name in reach.usage.attributes and name in record.before)

    # Errors.

    def _changed_variable(self, name: str) -> DesignError:
        return self._error(f"Python variable {name!r} is changed", self._place(name, name, "STORE"), _CARRY_HINT)

    def _changed(self, route: AccessPath) -> DesignError:
        if route.name == route.variable:
            subject = f"Python object {route.variable!r}"
        else:
            subject = f"{route.name!r}, reached through {route.variable!r},"
        return self._error(f"{subject} is changed", self._place(*route), _CARRY_HINT)

    def _unseen(self, route: AccessPath, reason: str) -> DesignError:
        what, way = self._block.what, ", then ".join(map(repr, dict.fromkeys(route)))
        return DesignError(
            f"this {what}, whose body Python runs exactly once, reaches {reason}",
            self._place(*route),
            [(self._block.loc, f"the {what} starts here, and gets there through {way}")],
            _HOIST_HINT,
        )

    def _error(self, change: str, place: Loc, hint: str) -> DesignError:
        what = self._block.what
        notes = [(self._block.loc, f"the {what} starts here")]
        return DesignError(f"{change} inside {what}, whose body Python runs exactly once", place, notes, hint)

    def _place(self, variable: str, attribute: str, access: str = "LOAD") -> Loc:
        """The line of the block that is most likely to blame: one that has both names, or else the variable."""
        listing, body = self.listing, sorted(self._body)
        uses = [listing.loc(at) for at in body if (access, variable) in listing.accesses[at]]
        if not uses:  # It is used by a nested function, or it is the name of an attribute or a module.
            targets = {at: listing.ops[at].argval for at in body}
            uses = [listing.loc(at) for at, each in targets.items() if variable in (each, *globals_of(each))]
        stores = [at for at in body if listing.ops[at].opname in ATTRIBUTE_STORES]
        named = [listing.loc(at) for at in (*stores, *body) if listing.ops[at].argval == attribute]
        return [*(loc for loc in named if loc in uses), *uses, *named, self._block.loc][0]


def _value_of(name: str, scope: VariableScope) -> object:
    return resolved(scope.locals[name] if name in scope.locals else scope.globals.get(name, UNSET))


@lru_cache(maxsize=512)
def _shared_variables(code: CodeType) -> frozenset[str]:
    """The variables of some code that other code may read, at any time."""
    usage = usage_of(code)
    if not _READS_VARIABLES.isdisjoint(usage.globals):
        return frozenset(usage.variables)
    shared = {*code.co_freevars, *(usage.globals if code.co_flags & inspect.CO_OPTIMIZED else ())}
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_name not in COMPREHENSIONS:
            shared.update(inner.co_freevars, usage_of(inner).globals)
    return frozenset(shared)
