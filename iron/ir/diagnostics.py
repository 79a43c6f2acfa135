"""Errors that speak in the user's lines and names."""

import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from functools import cache
from types import FrameType, TracebackType
from typing import NamedTuple

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_COMMAND_LINE = os.path.join(_PACKAGE, "cli") + os.sep
_LIBRARY = os.path.join(_PACKAGE, "library") + os.sep


class Loc(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


COMMAND_LINE = Loc("command line", 0)

Note = tuple[Loc | None, str]


@cache
def _python_folders() -> tuple[str, ...]:
    """That of the standard library, and then those of installed packages."""
    paths = sysconfig.get_paths()
    return paths["stdlib"], paths["purelib"], paths["platlib"]


@cache
def is_users(filename: str | None) -> bool:
    """Whether a file is neither iron's nor part of an installed package."""
    return filename is not None and not filename.startswith((_PACKAGE, *_python_folders()))


def caller_frame() -> FrameType:
    """The innermost frame that is written in the language: the user's, or the library's."""
    frame = sys._getframe(1)
    while frame.f_back and (name := frame.f_code.co_filename).startswith(_PACKAGE) and not name.startswith(_LIBRARY):
        frame = frame.f_back
    return frame


@cache
def is_on_the_way(filename: str) -> bool:
    """Whether a file is iron's, or one through which a user's line may call iron: NumPy's or Python's own."""
    if filename.startswith((_PACKAGE, _NUMPY)):
        return True
    return filename.startswith(_python_folders()[0]) and "-packages" not in filename


def here() -> Loc:
    """The line of the user's program that is running."""
    frame = sys._getframe(1)
    while frame.f_back and is_on_the_way(frame.f_code.co_filename):
        if frame.f_code.co_filename.startswith(_COMMAND_LINE):
            return COMMAND_LINE
        frame = frame.f_back
    return Loc(frame.f_code.co_filename, frame.f_lineno)


class IronError(Exception):
    """A fault in what the user gave: the place, the numbers, the other places involved, and a way out."""

    def __init__(
        self, message: str, at: Loc | None = None, notes: Sequence[Note] = (), hint: str | None = None
    ) -> None:
        super().__init__(message, at, tuple(notes), hint)
        self.message, self.at, self.notes, self.hint = message, at, tuple(notes), hint
        self.others: tuple[IronError, ...] = ()
        """Independent faults that were found together with this one."""

    def __str__(self) -> str:
        lines = [f"{self.at}: {self.message}" if self.at else self.message]
        if self.at and (source := linecache.getline(*self.at).strip()):
            lines.append(f"    | {source}")
        lines += [f"  {loc}: {text}" if loc else f"  {text}" for loc, text in self.notes]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n\n".join(["\n".join(lines), *map(str, self.others)])


class DesignError(IronError):
    """The design breaks a rule of the language, would hang, or does not fit the device."""


class FitError(DesignError):
    """The design needs more of some resource than the device has."""


class LaunchError(IronError, ValueError):
    """The tensors or parameters given to a launch are not what the design declares."""


class SimulationError(IronError):
    """The simulated array did something that would corrupt data or hang on hardware."""


class Hang(SimulationError):
    """Nothing can move, and the launch is not over."""


class StateLost(IronError):
    """The array has lost what earlier launches left on it, and that could not be restored."""


class UncheckedWarning(UserWarning):
    """The design compiled, but something about it could not be proved. `program.unchecked` lists the same."""


class ends_at_users_line:
    """A `with` that takes iron's own frames out of the traceback of a design error, unless IRON_TRACEBACK is set."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not isinstance(error, DesignError) or os.environ.get("IRON_TRACEBACK"):
            return
        entries = []
        while traceback:
            entries.append(traceback)
            traceback = traceback.tb_next
        for entry in reversed(entries):
            if not is_on_the_way(entry.tb_frame.f_code.co_filename):
                traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        error.__traceback__ = traceback


MAX_REPORTED = 10


def raise_together(errors: Iterable[IronError]) -> None:
    """Raise independent errors as one. Like ones from one line, as in a grid of cores, count once."""
    by_place: dict[object, IronError] = {}
    for error in errors:
        for each in (error, *error.others):
            by_place.setdefault((each.at, re.sub(r"'[^']*'|\d+", "", each.message)), each)
    if by_place:
        first, *rest = by_place.values()
        first.others = tuple(rest[: MAX_REPORTED - 1])
        raise first


def plural(count: int, noun: str) -> str:
    """1 object, 2 objects."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def most_alike(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name of which this may be a misspelling."""
    from difflib import get_close_matches  # Only an error needs it.

    return next(iter(get_close_matches(name, known, 1, cutoff)), None)


def listed(names: Iterable[str]) -> str:
    """'a', 'b' and 'c'."""
    *most, last = [repr(name) for name in names] or ["none"]
    return f"{', '.join(most)} and {last}" if most else last
