"""The `iron` command. Each subcommand is a module with `configure(parser)` and `execute(arguments)`."""

import argparse
import atexit
import gc
import os
import sys
import traceback
from collections.abc import Sequence

from iron.cli import build, check, compare, disasm, doctor, profile, replay, run, tune
from iron.formats.txn import FormatError
from iron.ir.diagnostics import IronError, Loc, is_users

COMMANDS = (build, run, replay, check, profile, tune, disasm, doctor, compare)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="iron", description="Compile and simulate designs for AMD Ryzen AI NPUs.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in COMMANDS:
        summary, _, examples = (command.__doc__ or "").partition("\n\n")
        name = command.__name__.rpartition(".")[2]
        sub = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.configure(sub)
        sub.set_defaults(execute=command.execute)
    arguments = parser.parse_args(argv)
    # Compiling makes many small objects and few cycles, and none is worth collecting on the way out.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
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


def _explain(error: Exception) -> object:
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, IronError | FormatError):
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
