"""Estimate how long a launch takes, and show where the time goes.

examples:
  iron profile programming_examples/scale.py
  iron profile iron.library:matmul -D m=2048 -D k=2048 -D n=2048 -D dtype=bf16 -D out_dtype=f32 -o profile
  iron profile programming_examples/scale.py -P gain=3 --trace -o profile

With --trace it launches the design once on this machine's NPU, with random inputs, and puts what the hardware's
trace measured beside the estimates. Open report.html in a browser, and trace.json in Perfetto.
"""

import argparse
from pathlib import Path

from iron.cli.designs import add_design_arguments, compile_design
from iron.cli.files import write_all
from iron.cli.launching import add_parameter_option, parse_parameters


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options of `iron profile`."""
    add_design_arguments(parser)
    add_parameter_option(parser, "set a launch parameter (default: its upper bound)")
    parser.add_argument("--sequence", help="which runtime sequence to time, if there are several")
    parser.add_argument("--machine", help="take the clock and bandwidth of ryzen-8700g (npu1) or strix-halo (npu2)")
    parser.add_argument("--backend", default="npu", help="how --trace reaches the NPU: npu (the default) or xrt")
    parser.add_argument("--from-trace", metavar="FILE", type=Path, help="read this trace buffer, and launch nothing")
    parser.add_argument("-o", dest="output", metavar="DIR", type=Path, help="write report.html and trace.json there")


def execute(arguments: argparse.Namespace) -> None:
    """Print the profile, and write its files if asked."""
    recorded = arguments.from_trace.read_bytes() if arguments.from_trace else None
    arguments.trace |= recorded is not None
    program = compile_design(arguments)
    entry, parameters = program.sequence(arguments.sequence), parse_parameters(program, arguments.parameters)
    if recorded is not None:
        profile = entry.decode_trace(recorded, arguments.machine, **parameters)
    elif program.design.trace:
        profile = program.measure(entry.name, arguments.machine, backend=arguments.backend, **parameters)
    else:
        profile = entry.profile(arguments.machine, **parameters)
    if arguments.output:
        write_all(arguments.output, files := profile.files())
    print(profile)
    if arguments.output:
        *first, last = files
        print(f"\nwrote {', '.join(first)} and {last} to {arguments.output}")
