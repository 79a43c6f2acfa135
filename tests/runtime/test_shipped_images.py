"""Every example and every library design, run from its xclbin and its control code alone."""

from pathlib import Path

import numpy as np
import pytest
from library_designs import LIBRARY, PACKED

import iron
from iron.library import Example

SCRIPTS = sorted((Path(__file__).parents[2] / "programming_examples").glob("*.py"))
WITHOUT_CPP = [script for script in SCRIPTS if "ExternalKernel" not in script.read_text()]
devices = pytest.mark.parametrize("device", ["npu1", "npu2"])


def replayed(design, program, arguments):
    """The outputs of one launch, with nothing of the program but its two files."""
    buffers = program.arguments.pack(arguments)
    parameters = {name: value for name, value in arguments.items() if name not in design.tensors}
    iron.sim.replay(program.xclbin, program.sequence().control_code_for(**parameters), buffers)
    return {name: program.arguments.views(buffers)[name] for name in program.sequence().results}


@devices
@pytest.mark.parametrize("script", WITHOUT_CPP, ids=lambda script: script.stem)
def test_an_example_equals_its_numpy_reference(script, device):
    example = Example.load(script)
    design = example.design(device=device)
    arguments = example.arguments(design)
    example.compare(replayed(design, iron.compile(design), arguments), arguments)


@devices
@pytest.mark.parametrize("name", LIBRARY)
@pytest.mark.filterwarnings("error::iron.UncheckedWarning")
def test_a_library_design_equals_its_run_in_numpy(name, device):
    design = LIBRARY[name](device=device)
    program = iron.compile(design)
    is_exact = all(np.dtype(tensor.dtype).kind in "iu" for tensor in design.tensors.values())
    example = Example(lambda: design, program.run, tolerance=0 if is_exact else 2**-6)
    arguments = example.arguments(design)
    if name == "decode_attention":
        arguments["length"] = 100
    if name in PACKED:
        weights = np.random.default_rng(0).normal(size=PACKED[name])
        arguments["a"] = iron.library.pack_weights(*iron.library.quantize(weights))
    example.compare(replayed(design, program, arguments), arguments)


def test_a_design_with_a_cpp_kernel_takes_peanos_route_by_itself():
    (script,) = set(SCRIPTS) - set(WITHOUT_CPP)
    program = iron.compile(Example.load(script).design())
    assert program.kernels == "peano" and "aie.xclbin" not in program.files()


def test_the_same_design_gives_the_same_image():
    images = [iron.compile(LIBRARY["swiglu"](device="npu1")).xclbin for _ in range(2)]
    assert images[0] == images[1]
