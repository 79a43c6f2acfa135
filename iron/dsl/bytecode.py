"""The control flow of the Python that is being traced, read from bytecode so that it needs no source."""

import dis
import linecache
import re
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType

from iron.ir.diagnostics import DesignError, Loc

FILLERS = ("NOP", "NOT_TAKEN", "EXTENDED_ARG")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
ATTRIBUTE_STORES = ("STORE_ATTR", "DELETE_ATTR")
GLOBAL_ACCESSES = ("_GLOBAL", "_GLOBALS", "LOAD_NAME", "STORE_NAME", "DELETE_NAME")
"""How the names of instructions end if they may mean a variable of the module."""
COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_LOAD, _STORE = ("LOAD",), ("STORE",)
_VARIABLE_ACCESSES = {
    **dict.fromkeys(("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_NAME", "LOAD_GLOBAL"), _LOAD),
    **dict.fromkeys(("LOAD_DEREF", "LOAD_CLOSURE", "LOAD_CLASSDEREF"), _LOAD),
    **dict.fromkeys(("LOAD_FROM_DICT_OR_DEREF", "LOAD_FROM_DICT_OR_GLOBALS"), _LOAD),
    **dict.fromkeys(("STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL"), _STORE),
    **dict.fromkeys(("DELETE_FAST", "DELETE_DEREF", "DELETE_NAME", "DELETE_GLOBAL"), _STORE),
    **dict.fromkeys(("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"), _LOAD + _LOAD),
    "STORE_FAST_LOAD_FAST": _STORE + _LOAD,
    "STORE_FAST_STORE_FAST": _STORE + _STORE,
    "LOAD_FAST_AND_CLEAR": (),
    "MAKE_CELL": (),
}
"""What each instruction does to the variables that it names."""
_HAS_NAME = frozenset(dis.haslocal + dis.hasfree + dis.hasname)
_FAMILIAR = {*_VARIABLE_ACCESSES, *ATTRIBUTE_LOADS, *ATTRIBUTE_STORES, "IMPORT_NAME"}
_LEAVES = re.compile(r"\b(break|continue|return)\b")

Skips = frozenset[tuple[int, int]]
"""The start and the end of each `with` that the device may skip, although Python's own control flow never does."""


class Listing:
    """The control-flow graph of a code object. A position counts instructions."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self.code = code
        self.ops = list(bytecode)
        self._offsets = [op.offset for op in self.ops]
        self._handler: dict[int, int] = {}
        for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
            covered = range(self.at(entry.start), self.at(entry.end - 1) + 1)
            self._handler.update(dict.fromkeys(covered, self.at(entry.target)))
        self._globals = {op.argval for op in self.ops if op.opname.endswith(GLOBAL_ACCESSES)}
        self.accesses = [self._accesses(position) for position in range(len(self.ops))]
        """For each position: "LOAD" or "STORE", and the variable, in the order that they happen."""
        self._naming: dict[str, list[int]] = defaultdict(list)
        for position, op in enumerate(self.ops):
            if op.opcode in _HAS_NAME:
                for name in _names(op):
                    self._naming[name].append(position)
        self._nested = [position for position, op in enumerate(self.ops) if isinstance(op.argval, CodeType)]
        self._onward: dict[int, list[int]] = {}
        """Where control may go next, with an exception or without."""
        self._reads_first: dict[tuple[str, int, int | None, Skips], bool] = {}
        self._known_catchers: dict[int | None, list[int]] = {}
        self._rebindings: dict[int, list[tuple[str, int]]] = {}

    def _accesses(self, position: int) -> list[tuple[str, str]]:
        op = self.ops[position]
        if op.opcode not in _HAS_NAME:
            return []
        if op.opname not in _FAMILIAR:
            raise DesignError(
                f"iron cannot check a traced block on Python {sys.version.split()[0]}, whose {op.opname} is new to it",
                self.loc(position),
                hint="use an earlier Python, or a later iron",
            )
        accesses = list(zip(_VARIABLE_ACCESSES.get(op.opname, ()), _names(op), strict=False))
        if "_FAST" in op.opname:  # A local with the name of a global is that of an inlined comprehension.
            return [(kind, name) for kind, name in accesses if name not in self._globals]
        return accesses

    def at(self, offset: int) -> int:
        """The position of the instruction at a byte offset."""
        return bisect_right(self._offsets, offset) - 1

    def after(self, position: int) -> int:
        """The next instruction that does something. In Python 3.11 a call spans two."""
        position += 2 if self.ops[position].opname == "PRECALL" else 1
        while self.ops[position].opname in FILLERS:
            position += 1
        return position

    def loc(self, position: int) -> Loc:
        """The line of an instruction, or of the nearest one before it that has a line."""
        lines = (op.positions.lineno for op in self.ops[position::-1] if op.positions)
        return Loc(self.code.co_filename, next(filter(None, lines), 0))

    def successors(self, position: int) -> list[int]:
        """Where control may go next, unless an exception is raised."""
        op = self.ops[position]
        taken = [self.at(op.argval)] if op.opcode in _JUMPS else []
        return taken if op.opname in (*_ENDS, *_ALWAYS_JUMPS) else [position + 1, *taken]

    def handlers(self, position: int) -> Iterator[int]:
        """Where an exception would go, innermost first."""
        seen = set()
        while position in self._handler and (position := self._handler[position]) not in seen:
            seen.add(position)
            yield position

    def _ends_a_with(self, handler: int) -> bool:
        return self.ops[handler + 1].opname == "WITH_EXCEPT_START" if handler + 1 < len(self.ops) else False

    def _catchers(self, position: int) -> list[int]:
        """The handlers that may carry on after an exception. That of a `with` counts only where `suppress` is used."""
        innermost = self._handler.get(position)
        if innermost not in self._known_catchers:
            suppresses = "suppress" in self.code.co_names
            self._known_catchers[innermost] = [
                handler
                for handler in self.handlers(position)
                if self.ops[handler].opname == "PUSH_EXC_INFO" and (suppresses or not self._ends_a_with(handler))
            ]
        return self._known_catchers[innermost]

    def catches(self, position: int) -> bool:
        """Whether an instruction is in a `try`."""
        return bool(self._catchers(position))

    def catches_all(self, position: int) -> bool:
        """Whether an instruction is in a `try` that has an `except` without a class."""
        return any(self._has_bare_except(handler) for handler in self._catchers(position))

    def _has_bare_except(self, handler: int) -> bool:
        """Each `except` with a class jumps to the next if it does not match. A bare one drops the exception at once."""
        position = self.after(handler)
        while self.ops[position].opname != "POP_TOP":
            jump = next((at for at in range(position, len(self.ops)) if self.ops[at].opcode in _JUMPS), None)
            if jump is None or "CHECK_EXC_MATCH" not in (op.opname for op in self.ops[position:jump]):
                return False
            position = self.after(self.at(self.ops[jump].argval) - 1)
        return True

    def is_for_statement(self, position: int) -> bool:
        """Whether an instruction makes the iterator of a `for` statement, rather than of a call or a comprehension."""
        if (self.ops[position].opname, self.ops[self.after(position)].opname) != ("GET_ITER", "FOR_ITER"):
            return False
        # From Python 3.12 on a comprehension is inlined, under a handler that swaps its variables back.
        is_inlined = any(self.ops[handler].opname == "SWAP" for handler in self.handlers(self.after(position)))
        return not is_inlined and self.code.co_name not in COMPREHENSIONS

    def body_of(self, entry: int) -> frozenset[int]:
        """The instructions of the `for` or the `with` that starts here. After a plain call: all that may follow."""
        if self.ops[entry].opname != "FOR_ITER" and (handler := self._own_handler(entry)) is not None:
            return frozenset(position for position in range(len(self.ops)) if handler in self.handlers(position))
        outer = set(self.handlers(entry)) if self.ops[entry].opname == "FOR_ITER" else set()
        body, pending = {entry}, [entry + 1]
        while pending:
            if (position := pending.pop()) not in body:
                body.add(position)
                pending += self.successors(position)
                pending += [handler for handler in self._catchers(position) if handler not in outer]
        return frozenset(body - {entry})

    def _own_handler(self, entry: int) -> int | None:
        """The handler of the `with` whose `__enter__` is called here, if it is one that does."""
        handler = self._handler.get(self.after(entry))
        is_new = handler is not None and handler not in self.handlers(entry)
        return handler if handler is not None and is_new and self._ends_a_with(handler) else None

    def reads_first(self, name: str, start: int, stop: int | None = None, skips: Skips = frozenset()) -> bool:
        """Whether some path from `start` reads a variable before it writes it or comes to `stop`."""
        if (name, start, stop, skips) not in self._reads_first:
            self._reads_first[name, start, stop, skips] = self._search_for_read(name, start, stop, skips)
        return self._reads_first[name, start, stop, skips]

    def _search_for_read(self, name: str, start: int, stop: int | None, skips: Skips) -> bool:
        seen, pending, mentions = {stop}, [start], self._mentions(name)
        skipping_from = {entry for entry, _ in skips}
        while pending:
            if (position := pending.pop()) in seen:
                continue
            seen.add(position)
            if position in mentions:
                restore = self._restore_after_comprehension(position, name)
                position = position if restore is None else restore
                kinds = [kind for kind, other in self.accesses[position] if other == name]
                if restore is not None:
                    del kinds[0]  # That store only puts the old value back.
                if kinds[:1] == ["LOAD"] or name in globals_of(self.ops[position].argval):
                    return True
                if kinds:
                    continue
            if position not in self._onward:
                self._onward[position] = self.successors(position) + self._catchers(position)
            pending += self._onward[position]
            if position in skipping_from:
                pending += [end for entry, end in skips if entry == position]
        return False

    def _mentions(self, name: str) -> set[int]:
        """The positions that may concern a variable: those that name it, and those that hold nested code."""
        return {*self._naming.get(name, ()), *self._nested}

    def _restore_after_comprehension(self, start: int, name: str) -> int | None:
        """If a comprehension that starts here has its own variable of that name: where the outer one is put back.

        From Python 3.12 on, a comprehension is inlined, and keeps the outer value on the stack while it runs.
        """
        if (self.ops[start].opname, self.ops[start].argval) != ("LOAD_FAST_AND_CLEAR", name) or name in self._globals:
            return None
        head = next(at for at in range(start, len(self.ops)) if self.ops[at].opname == "FOR_ITER")
        end = max(self.successors(head))
        return next(at for at in range(end, len(self.ops)) if ("STORE", name) in self.accesses[at])

    def rebindings(self, entry: int) -> list[tuple[str, int]]:
        """The variable after the `as` of the `with` that starts here, with each position in its block that sets it."""
        if entry not in self._rebindings:
            self._rebindings[entry] = self._find_rebindings(entry)
        return self._rebindings[entry]

    def _find_rebindings(self, entry: int) -> list[tuple[str, int]]:
        handler = self._own_handler(entry) if entry < len(self.ops) - 1 else None
        if handler is None:
            return []
        target = self.after(entry)
        if not self.accesses[target] or self.accesses[target][0][0] != "STORE":
            return []
        store = self.accesses[target][0]
        others = [at for at, accesses in enumerate(self.accesses) if at != target and store in accesses]
        return [(store[1], at) for at in others if handler in self.handlers(at)]

    def is_never_read(self, name: str, store: int) -> bool:
        """Whether nothing reads what the plain assignment at a position gives to a variable. `+=` is not one."""
        is_private = name in self.code.co_varnames and name not in self.code.co_cellvars
        if not is_private or ("LOAD", name) in self.accesses[store]:
            return False
        is_in_place = self.ops[store - 1].opname == "BINARY_OP" and self.ops[store - 1].argrepr.endswith("=")
        return not is_in_place and not self.reads_first(name, store + 1)

    def endless_loop_around(self, position: int) -> Loc | None:
        """The line of a `for _ in range(sys.maxsize)`, or of its like with a number, that a position is in."""
        for head in (at for at, op in enumerate(self.ops) if op.opname == "FOR_ITER" and at < position):
            bounds = [op.argval for op in self.ops[max(head - 4, 0) : head] if op.opcode not in _JUMPS]
            is_endless = any(each == "maxsize" or (type(each) is int and each >= 2**31 - 1) for each in bounds)
            if is_endless and position in self.body_of(head):
                return self.loc(head)
        return None

    def leaves_normally(self, entry: int, exit_call: int) -> bool:
        """Whether a `with` ran to the end of its block, rather than being left by a jump or a return.

        The compiler copies the call of `__exit__` onto every way out. The normal one carries on just as the `with`
        would after swallowing an exception, and the exception table shows where that is. A block that was entered
        through an ExitStack ends with one of the `with` statements around its entry.
        """
        own = self._own_handler(entry)
        for handler in filter(self._ends_a_with, self.handlers(entry)) if own is None else [own]:
            swallow = next(p for p in range(handler, len(self.ops)) if self.ops[p].opcode in _JUMPS)
            if self._run_alike(self.after(exit_call), self.at(self.ops[swallow].argval)):
                return True
        return False

    def _run_alike(self, first: int, second: int) -> bool:
        pairs, seen = [(first, second)], set()
        while pairs:
            a, b = map(self._settle, pairs.pop())
            if a != b and (a, b) not in seen:
                seen.add((a, b))
                left, right = self.ops[a], self.ops[b]
                if _meaning(left) != _meaning(right):
                    return False
                pairs += zip(self.successors(a), self.successors(b), strict=True)
        return True

    def _settle(self, position: int) -> int:
        """Skip jumps and stack clean-up."""
        for _ in self.ops:
            if self.ops[position].opname not in (*FILLERS, *_ALWAYS_JUMPS, "POP_TOP", "POP_EXCEPT"):
                break
            (position,) = self.successors(position)
        return position

    def leaving_statement(self, start: int, end: int) -> Loc:
        """The `break`, `continue` or `return` that led to a position, where the source shows it."""
        locs = (self.loc(position) for position in range(end, start, -1))
        return next((loc for loc in locs if _LEAVES.search(linecache.getline(*loc))), self.loc(end))


def _names(op: dis.Instruction) -> tuple[str, ...]:
    """Of an instruction that takes a name. From Python 3.13 on, some take two."""
    return op.argval if isinstance(op.argval, tuple) else (op.argval,)


def globals_of(constant: object) -> set[str]:
    """The module's variables that a nested function or comprehension uses, if the constant is the code of one."""
    if not isinstance(constant, CodeType):
        return set()
    ops = listing_of(constant).ops
    own = {op.argval for op in ops if op.opname.endswith(GLOBAL_ACCESSES)}
    return own.union(*(globals_of(op.argval) for op in ops))


def attributes_stored(code: CodeType) -> set[str]:
    """The attributes that some code assigns to."""
    if dis.opmap["STORE_ATTR"] not in code.co_code[::2]:  # Most code has none, and disassembling is slow.
        return set()
    return {op.argval for op in dis.get_instructions(code) if op.opname == "STORE_ATTR"}


def _meaning(op: dis.Instruction) -> tuple[object, object]:
    """What two copies of one instruction have in common."""
    return _VARIABLE_ACCESSES.get(op.opname, op.opname), None if op.opcode in _JUMPS else op.argval


@lru_cache(maxsize=512)
def _listing(code: CodeType, filename: str) -> Listing:
    return Listing(code)


def listing_of(code: CodeType) -> Listing:
    """The listing of a code object, which is made only once."""
    # Code objects from different files can compare equal.
    return _listing(code, code.co_filename)


def position_of(frame: FrameType) -> int:
    """The instruction that a frame is running."""
    return listing_of(frame.f_code).at(frame.f_lasti)


def result_is_dropped(frame: FrameType) -> bool:
    """Whether the call that the frame is making is a statement of its own."""
    listing = listing_of(frame.f_code)
    return listing.ops[listing.after(position_of(frame))].opname == "POP_TOP"
