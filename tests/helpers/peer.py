"""The real mlir-aie tools, and outside test data. Tests that need either skip where it is absent."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from iron.device import registers
from iron.device.tiles import DEVICES, WORD
from iron.emit.mlir import module_names
from iron.formats import cdo, txn

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases"
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason=f"the outside test data is not at {CASES}")
needs_aiecc = pytest.mark.skipif(not shutil.which("aiecc"), reason="aiecc (mlir-aie 3ca0193ce) is not on PATH")


def tool(directory, *command):
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, (result.stdout + result.stderr)[:3000]


def derive(mlir, directory):
    """The control code and the configuration that mlir-aie makes of some MLIR with one runtime sequence."""
    codes, configuration = derive_all(mlir, directory)
    return codes["sequence"], configuration


def derive_all(mlir, directory, full_elf=False):
    """The control code by the symbol of its sequence, as aiecc pairs it with an xclbin or puts it in a full ELF."""
    (directory / "aie.mlir").write_text(mlir)
    prefix = "npu_insts_full_elf_" if full_elf else "insts_"
    outputs = (f"--get={prefix}{{0}}.bin", "--get=input_physical.mlir")
    tool(directory, "aiecc", "--no-progress", "--output-dir=o", *outputs, "aie.mlir")
    # The CDO is what goes into an image. (aie-rt's TXN writer overruns a buffer on a block of 4,096 bytes.)
    tool(directory, "aie-translate", "--aie-generate-cdo", "--work-dir-path=o", "o/input_physical.mlir")
    parts = [cdo.decode((directory / f"o/main_aie_cdo_{part}.bin").read_bytes()) for part in ("init", "enable")]
    device = DEVICES[re.search(r"aie.device\((\w+)\)", mlir)[1]]
    codes = {path.stem.removeprefix(f"{prefix}main_"): path.read_bytes() for path in directory.glob(f"o/{prefix}*.bin")}
    return codes, txn.encode(device, [op for part in parts for op in part.ops])


def core_ir(mlir, directory, program=None):
    """The LLVM IR that Peano would be given, for each core. Vector kernels come from the program's files."""
    for name, contents in program.aiecc_inputs.items() if program else ():
        (directory / name).write_bytes(contents)
    (directory / "aie.mlir").write_text(mlir)
    tool(directory, "aiecc", "--no-progress", "--output-dir=o", "--get=peano-linked_{0}.ll", "aie.mlir")
    return [path.read_text() for path in sorted(directory.glob("o/peano-linked_*.ll"))]


def register_state(configuration):
    """What a stream leaves in registers and memory. A register that was never written counts as 0."""
    state, pushed = {}, set()
    for op in txn.decode(configuration).ops:
        if isinstance(op, txn.MaskWrite):
            state[op.address] = state.get(op.address, 0) & ~op.mask | op.value & op.mask
        else:
            words = op.data if isinstance(op, txn.BlockWrite) else (op.value,)
            state.update(zip(range(op.address, op.address + WORD * len(words), WORD), words, strict=True))
    for address in state:
        tile, offset = registers.split_address(address)
        register = registers.registers_of(tile.kind).get(offset)
        if not register or register.bank.name.endswith("_queue"):
            pushed.add(address)
        elif register.bank.layout is registers.CHANNEL_CONTROL:
            # Hardware has no such bit. aiecc sets it in a TXN stream, and not in a CDO.
            state[address] &= ~registers.CHANNEL_CONTROL["enable"].mask
    return {hex(address): hex(value) for address, value in state.items() if value or address in pushed}


def assert_conforms(program, directory):
    codes, configuration = derive_all(program.mlir, directory, full_elf=program.lowered.plan.scratchpad)
    symbols = module_names(program.design)[1]
    assert codes == {symbols[name]: entry.control_code for name, entry in program.sequences.items()}
    assert register_state(configuration) == register_state(program.configuration)
