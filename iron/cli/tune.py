"""Try many values of a design's arguments, and rank those that fit by their estimated time.

examples:
  iron tune programming_examples/scale.py -D n=1048576 -S tile=64,256,1024,4096,16384
  iron tune iron.library:matmul -D m=1024 -D k=1024 -D n=1024 -D dtype=bf16 -D out_dtype=f32 \\
      -S tile={32,64,128}x{32,64,128}x{32,64} -S device=npu2,npu2_4col
"""

import argparse
import ast
import re
import shlex
from collections import defaultdict
from contextlib import ExitStack
from copy import copy
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import iron
from iron.cli.designs import add_design_arguments, bind_defines, compile_design, find_function
from iron.cli.launching import add_parameter_option
from iron.cli.values import assignments
from iron.ir.diagnostics import IronError

if TYPE_CHECKING:
    from concurrent.futures import Executor

_COMMA = re.compile(r",(?![^()\[\]]*[)\]])")
"""One that is not inside brackets."""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options of `iron tune`."""
    add_design_arguments(parser)
    parser.add_argument(
        "-S",
        "--search",
        metavar="NAME=A,B",
        nargs="+",
        action="extend",
        required=True,
        help="try these values of an argument; write a tuple as 64x32",
    )
    add_parameter_option(parser, "set a launch parameter (default: its upper bound)")
    parser.add_argument("--sequence", help="which runtime sequence to time, if there are several")
    parser.add_argument("--top", metavar="N", type=int, default=10, help="how many to list (default: 10)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("-j", "--jobs", metavar="N", type=int, help="processes to use (default: one a processor)")
    where.add_argument("--dask", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")


def execute(arguments: argparse.Namespace) -> None:
    """Search the space, and print the best points."""
    for option, count in (("--top", arguments.top), ("--jobs", arguments.jobs)):
        if count is not None and count < 1:
            raise IronError(f"{option} must be at least 1, and is {count}")
    space, parameters = _space(arguments), _parameters(arguments)
    with ExitStack() as stack:
        tuning = iron.tune(
            partial(_compile, arguments),
            space,
            executor=_executor(arguments, stack),
            parameters=parameters,
            sequence=arguments.sequence,
        )
    print(tuning.table(arguments.top))
    print("\nBest:", *(f"-D {shlex.quote(f'{name}={text}')}" for name, text in tuning.best.arguments.items()))


def _space(arguments: argparse.Namespace) -> dict[str, list[str]]:
    """Values stay text, for each worker to parse. They are parsed here once, so that a slip is refused early."""
    space = defaultdict[str, list[str]](list)
    for option in arguments.search:
        for name, listing in assignments([option], "-S").items():
            space[name] += _COMMA.split(listing)
    function = find_function(arguments.design)
    first = assignments(arguments.defines, "-D") | {name: texts[0] for name, texts in space.items()}
    for name, texts in space.items():
        for text in texts:
            bind_defines(function, first | {name: text})
    return {name: list(dict.fromkeys(texts)) for name, texts in space.items()}


def _parameters(arguments: argparse.Namespace) -> dict[str, object]:
    """There is no program yet to give their types, so each launch checks them."""
    parameters = {}
    for name, text in assignments(arguments.parameters, "-P").items():
        try:
            parameters[name] = ast.literal_eval(text.strip())
        except (ValueError, SyntaxError):
            raise IronError(f"-P {name}: {text!r} is not a number") from None
    return parameters


def _compile(arguments: argparse.Namespace, /, **texts: str) -> "iron.Program":
    point = copy(arguments)
    point.defines = [*arguments.defines, *(f"{name}={text}" for name, text in texts.items())]
    return compile_design(point)


def _executor(arguments: argparse.Namespace, stack: ExitStack) -> "Executor":
    if not arguments.dask:
        from iron.runtime.tuning import local_processes

        return stack.enter_context(local_processes(arguments.jobs))
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise IronError("--dask needs Dask", hint="pip install 'dask[distributed]'") from None
    try:
        client = stack.enter_context(distributed.Client(arguments.dask, timeout=10))
    except (OSError, ValueError) as error:
        raise IronError(f"there is no Dask scheduler at {arguments.dask!r}: {error}") from None
    executor: Executor = client.get_executor(pure=False)
    return executor
