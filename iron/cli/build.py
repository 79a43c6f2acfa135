"""Compile a design, and write its image, its control code and its MLIR.

examples:
  iron build programming_examples/scale.py -o build
  iron build programming_examples/scale.py --elf
  iron build iron.library:matmul -D m=1024 -D k=1024 -D n=1024 -D dtype=bf16 -D out_dtype=f32 --explain
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import iron
from iron.cli.designs import add_design_arguments, compile_design
from iron.cli.files import replace_build
from iron.cli.launching import add_parameter_option, parse_parameters
from iron.ir.diagnostics import IronError

_LOADABLE = ("aie.xclbin", "aie.elf", "insts.bin", "insts.elf", "insts_*.bin", "insts_*.elf", "parameters.h")
"""Files that a host could take for part of this build."""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options of `iron build`."""
    add_design_arguments(parser)
    add_parameter_option(parser, "write the control code of a launch with this parameter value")
    parser.add_argument(
        "-o", dest="output", metavar="DIR", type=Path, default=Path("build"), help="where to write (default: build)"
    )
    parser.add_argument(
        "--explain", action="store_true", help="print the report, and what was folded on each host channel"
    )
    images = parser.add_mutually_exclusive_group()
    for flow, result in (("xclbin", "aie.xclbin"), ("elf", "aie.elf (on npu1, aie.xclbin and insts.elf)")):
        images.add_argument(
            f"--{flow}",
            dest="image",
            action="store_const",
            const=flow,
            help=f"make {result}, with AMD's tools if it needs Peano",
        )
    parser.add_argument("--logical", action="store_true", help="also write logical.mlir, at the aie.objectfifo level")
    parser.add_argument("--cdo", action="store_true", help="also write the configuration as config.cdo")
    parser.add_argument(
        "--insts-elf", action="store_true", help="also write the control code as insts.elf, to load beside an xclbin"
    )


def execute(arguments: argparse.Namespace) -> None:
    """Compile the design, and write its files."""
    if arguments.image and arguments.flow not in (None, arguments.image):
        raise IronError(f"--{arguments.image} cannot be built for --flow {arguments.flow}", hint="leave --flow out")
    arguments.flow = arguments.flow or arguments.image or ("xclbin" if arguments.insts_elf else None)
    program = compile_design(arguments, warn=not arguments.explain)
    parameters, full_elf = parse_parameters(program, arguments.parameters) or None, program.lowered.plan.scratchpad
    files = program.files(parameters)
    if arguments.logical:
        files["logical.mlir"] = program.logical_mlir.encode()
    if arguments.cdo:
        files["config.cdo"] = program.configuration_cdo
    if arguments.insts_elf or (arguments.image == "elf" and not full_elf):
        files |= _instruction_elfs(program, files)
    if arguments.image:
        files |= _image(program, parameters)
    removed = replace_build(arguments.output, files)
    if arguments.explain:
        print(program.report, program.explain(), sep="\n")
    _print_summary(arguments.output, files, removed)
    for name, entry in program.sequences.items():
        if sizes := entry.sizes_of(parameters):
            values = ", ".join(f"{size} = {value}" for size, value in sizes.items())
            print(f"the control code of {name!r} is for {values}")


def _print_summary(directory: Path, files: Mapping[str, bytes], removed: Sequence[str]) -> None:
    print(f"wrote {', '.join(f'{name} ({len(data)} bytes)' for name, data in files.items())} to {directory}")
    if removed:
        print(f"removed {', '.join(removed)}, left from the last build")
    if others := sorted({path.name for pattern in _LOADABLE for path in directory.glob(pattern)} - files.keys()):
        print(f"warning: kept {', '.join(others)}, which this build did not write and may not match", file=sys.stderr)


def _instruction_elfs(program: "iron.Program", files: Mapping[str, bytes]) -> dict[str, bytes]:
    from iron.formats import elf

    if program.lowered.plan.scratchpad:
        raise IronError(f"on {program.device}, the ELF flow has its control code in aie.elf", hint="use --xclbin")
    codes = {Path(name): data for name, data in files.items() if Path(name).match("insts*.bin")}
    return {f"{path.stem}.elf": elf.encode(code) for path, code in codes.items()}


def _image(program: "iron.Program", parameters: Mapping[str, object] | None) -> dict[str, bytes]:
    from iron.emit.image import full_elf
    from iron.emit.mlir import module_names

    if not program.lowered.plan.scratchpad:
        return {"aie.xclbin": program.xclbin}
    symbols = module_names(program.design)[1]
    codes = {
        symbols[name]: entry.control_code_for(**parameters) if parameters else entry.control_code
        for name, entry in program.sequences.items()
    }
    return {"aie.elf": full_elf(program.design, program.pdi, codes)}
