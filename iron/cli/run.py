"""Compile a design and launch it.

examples:
  iron run programming_examples/scale.py -P gain=3
  iron run programming_examples/scale.py -P gain=3 -i src=src.npy -o results --repeat 10

Inputs that are not given are random. In .npy files, bfloat16 is float32 (or raw 16-bit values).
"""

import argparse
import sys
from pathlib import Path
from urllib.parse import quote

from iron.cli.arrays import npy_bytes, print_arrays, read_npy
from iron.cli.designs import add_design_arguments, compile_design
from iron.cli.files import write_all
from iron.cli.launching import add_parameter_option, parse_parameters
from iron.cli.values import assignments
from iron.ir.diagnostics import IronError
from iron.ir.dtypes import BF16
from iron.ir.graph import ParameterDecl


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options of `iron run`."""
    add_design_arguments(parser)
    add_parameter_option(parser, "set a launch parameter")
    parser.add_argument(
        "-i",
        "--input",
        dest="inputs",
        metavar="NAME=FILE",
        action="append",
        default=[],
        help="read an input from a .npy file",
    )
    parser.add_argument("-o", dest="output", metavar="DIR", type=Path, help="write each output to DIR/NAME.npy")
    parser.add_argument("--seed", type=int, default=0, help="for the random inputs (default: 0)")
    parser.add_argument(
        "--repeat", metavar="N", type=int, help="launch N times, and time configuration, first and steady launches"
    )
    parser.add_argument("--sequence", help="which runtime sequence to launch, if there are several")
    parser.add_argument("--backend", default="sim", help="what runs it (default: sim)")


def execute(arguments: argparse.Namespace) -> None:
    """Compile and launch the design, and print its outputs."""
    program = compile_design(arguments)
    entry = program.sequence(arguments.sequence)
    given = parse_parameters(program, arguments.parameters)
    for name, decl in entry.required.items():
        if isinstance(decl, ParameterDecl) and name not in given:
            raise IronError(f"parameter {name!r} needs a value", decl.loc, hint=f"add -P {name}=VALUE")
    for name, path in assignments(arguments.inputs, "-i").items():
        given[name] = read_npy(path, as_bfloat16=name in entry.known and entry.known[name].dtype == BF16)
    if arguments.seed < 0:
        raise IronError(f"--seed must not be negative, and is {arguments.seed}")
    session, bar = program.load(arguments.backend), None
    if sys.stderr.isatty():
        from tqdm import tqdm

        total = sum(channel.words for channel in entry.code.program.channels)
        bar = tqdm(total=total, desc="launch", unit=" words", unit_scale=True, delay=0.5, leave=False)
        session.progress = lambda words: bar.update(words - bar.n)
    try:
        runs = 1 if arguments.repeat is None else arguments.repeat
        timings, outputs = session.benchmark(runs, entry.name, entry.sample_arguments(arguments.seed, given))
    finally:
        if bar:
            bar.close()
    if arguments.output:
        write_all(
            arguments.output, {f"{quote(name, safe=' ')}.npy": npy_bytes(array) for name, array in outputs.items()}
        )
    print_arrays(outputs)
    if arguments.repeat:
        print(timings)
