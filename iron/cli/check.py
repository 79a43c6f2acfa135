"""Check that a design fits its device and cannot hang, without writing anything.

example:
  iron check programming_examples/scale.py -D n=8192 -D device=npu1
"""

import argparse

from iron.cli.designs import add_design_arguments, compile_design
from iron.cli.launching import add_parameter_option, parse_parameters


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options of `iron check`."""
    add_design_arguments(parser)
    add_parameter_option(parser, "also check a launch with this parameter value")
    parser.add_argument("--report", action="store_true", help="print what was placed where")


def execute(arguments: argparse.Namespace) -> None:
    """Compile the design, and say whether it is sound."""
    program = compile_design(arguments, warn=not arguments.report)
    program.files(parse_parameters(program, arguments.parameters) or None)  # All that `iron build` does but write.
    if arguments.report:
        print(program.report)
    verdict = "no fault was found" if program.unchecked else "its FIFOs balance, and no launch can deadlock"
    print(f"ok: {program.name} fits {program.device}; {verdict}")
