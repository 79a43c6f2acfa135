"""Telling the user, through Python's warnings, what the compiler could not prove."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from iron.ir.diagnostics import MAX_REPORTED, UncheckedWarning, is_on_the_way

# `warnings.catch_warnings` would change the filters of every thread.
_SILENT = ContextVar("iron.silent", default=False)


def warn_unchecked(what: str, notes: Sequence[str]) -> None:
    """Issue one `UncheckedWarning` for all the notes, at the user's line that called into iron."""
    if not notes or _SILENT.get():
        return
    lines = [f"not everything about {what} could be proved", *notes[:MAX_REPORTED]]
    if len(notes) > MAX_REPORTED:
        lines.append(f"and {len(notes) - MAX_REPORTED} more, which the build report lists")
    frame, level = sys._getframe(), 1
    while frame.f_back and is_on_the_way(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn("\n  ".join(lines), UncheckedWarning, stacklevel=level)


@contextmanager
def without_unchecked_warnings() -> Iterator[None]:
    """For a caller that compiles many designs, or shows `program.unchecked` in its own way."""
    token = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(token)
