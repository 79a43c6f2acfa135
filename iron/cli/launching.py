"""Options that describe a launch."""

import argparse
from collections.abc import Sequence

import iron
from iron.cli.values import assignments, parse_value
from iron.ir.diagnostics import IronError, listed
from iron.ir.dtypes import is_float


def add_parameter_option(parser: argparse.ArgumentParser, help: str) -> None:
    """Add `-P NAME=VALUE`."""
    parser.add_argument("-P", dest="parameters", metavar="NAME=VALUE", action="append", default=[], help=help)


def parse_parameters(program: "iron.Program", options: Sequence[str]) -> dict[str, object]:
    """The values of the `-P` options, as numbers. A launch checks their ranges."""
    declared = program.design.graph.given_parameters
    texts = assignments(options, "-P")
    if unknown := texts.keys() - declared.keys():
        raise IronError(
            f"the design has no parameter {listed(sorted(unknown))}", hint=f"its parameters: {listed(declared)}"
        )
    return {
        name: parse_value(f"-P {name}", text, float if is_float(declared[name].dtype) else int)
        for name, text in texts.items()
    }
