"""The `iron` command. Each subcommand is a module with `configure(parser)` and `execute(arguments)`."""

import argparse
import atexit
import gc
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module

from iron.cli import installation
from iron.formats.txn import FormatError
from iron.ir.collector import RARE_COLLECTIONS
from iron.ir.diagnostics import IronError, Loc, UncheckedWarning, is_users

COMMANDS = ("build", "run", "replay", "check", "profile", "tune", "disasm", "doctor", "compare")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status. A failure is printed as one error, with no traceback."""
    if damage := installation.damage():
        print(f"error: {damage}", file=sys.stderr)
        return 1
    arguments = _parser().parse_args(argv)
    # Compiling makes many small objects and few cycles, and none is worth collecting on the way out.
    gc.set_threshold(RARE_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            arguments.execute(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("IRON_TRACEBACK"):
            raise
        print(f"error: {_explain(error)}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="iron", description="Compile and simulate designs for AMD Ryzen AI NPUs.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        command = import_module(f"{__name__}.{name}")
        summary, _, examples = (command.__doc__ or "").partition("\n\n")
        sub = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.configure(sub)
        sub.set_defaults(execute=command.execute)
    return parser


def _show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: object = None,
) -> None:
    """Ours names the user's lines itself."""
    place = "" if issubclass(category, UncheckedWarning) else f"{filename}:{lineno}: "
    print(f"warning: {place}{message}", file=sys.stderr)


def _explain(error: Exception) -> object:
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, IronError | FormatError | UncheckedWarning):
        return error
    if isinstance(error, SyntaxError) and error.filename:
        return IronError(f"{type(error).__name__}: {error.msg}", Loc(error.filename, error.lineno or 1))
    users = [frame for frame in frames if is_users(frame.filename) and not frame.filename.startswith("<")]
    if users:
        return IronError(f"{type(error).__name__}: {error}", Loc(users[-1].filename, users[-1].lineno or 1))
    if isinstance(error, OSError):
        return f"{error.filename2 or error.filename}: {error.strerror}" if error.filename else error
    if isinstance(error, MemoryError):
        return f"out of memory: {error}"
    return IronError(
        f"internal fault, {type(error).__name__}: {error}", hint="set IRON_TRACEBACK=1 and report what it prints"
    )
