"""mlir-aie's own tests for boards, those without cores: built by the real aiecc, and run on the simulator.

`IRON_MLIR_AIE` names a checkout of mlir-aie 3ca0193ce. The expected outputs are those of each host program.
"""

import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from peer import derive_all, needs_aiecc

from iron.sim import Machine, RaceWarning
from iron.sim.host_memory import HostMemory

TESTS = Path(os.environ.get("IRON_MLIR_AIE", "absent")) / "test" / "npu-xrt"
pytestmark = [needs_aiecc, pytest.mark.skipif(not TESTS.is_dir(), reason="IRON_MLIR_AIE names no checkout of mlir-aie")]

NPU1, NPU2 = ["npu1_1col"], ["npu2_1col"]
BOTH = NPU1 + NPU2


def counting(words, first=1):
    return np.arange(first, first + words, dtype=np.int32)


def output(expected):
    """An argument as it is before a launch and after it."""
    return np.full(len(expected), -1, np.int32), expected


def given(array):
    return array, array


def copy(words, spare_argument=False):
    return [given(counting(words)), *[given(counting(words, 9000))] * spare_argument, output(counting(words))]


QUARTERS_SHUFFLED = [given(counting(4096)), output(counting(4096).reshape(4, -1)[[2, 0, 3, 1]].ravel())]
PADDED = [given(counting(13)), output(np.pad(counting(13), (2, 1), constant_values=42))]
EIGHT_COPIES = [role(counting(64, 0) * n) for n in range(1, 9) for role in (given, output)]
A, B = counting(2560), counting(2560, 10001)
INTERLEAVED = [given(A), given(B), output(np.stack([A.reshape(10, -1), B.reshape(10, -1)], axis=1).ravel())]

BOARD_TESTS = {
    "core_dmas/dma_configure_task_lock": (BOTH, copy(1024)),
    "core_dmas/dma_configure_task_token": (BOTH, copy(1024)),
    "dma_op_pad_value_i32": (NPU2, PADDED),
    "local_reset/dma": (BOTH, [output(counting(8, 100))]),
    "local_reset/dma_channel_reset_op": (BOTH, [output(counting(8, 100))]),
    "many_buffers": (["npu1", "npu2_4col"], EIGHT_COPIES),
    "memtile_dmas/blockwrite_using_locks": (NPU1, copy(4096, spare_argument=True)),
    "memtile_dmas/dma_configure_task_lock": (BOTH, QUARTERS_SHUFFLED),
    "memtile_dmas/dma_configure_task_token": (BOTH, QUARTERS_SHUFFLED),
    "memtile_dmas/writebd": (NPU1, copy(4096, spare_argument=True)),
    "memtile_dmas/writebd_tokens": (NPU1, copy(4096, spare_argument=True)),
    "objectfifo_pad_value_i32": (NPU2, PADDED),
    "shim_dma_bd_reuse": (BOTH, INTERLEAVED),
    "tile_dmas/blockwrite_using_locks": (NPU1, copy(4096, spare_argument=True)),
    "tile_dmas/writebd": (NPU1, copy(4096, spare_argument=True)),
    "tile_dmas/writebd_tokens": (NPU1, copy(4096, spare_argument=True)),
}


@pytest.mark.parametrize(
    ("name", "device"), [(n, device) for n, (devices, _) in BOARD_TESTS.items() for device in devices]
)
def test_a_board_test_gives_what_its_host_program_expects(name, device, tmp_path):
    codes, configuration = derive_all((TESTS / name / "aie.mlir").read_text().replace("NPUDEVICE", device), tmp_path)
    (control_code,) = codes.values()
    arguments = BOARD_TESTS[name][1]
    machine = Machine(configuration, foreign=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(8 if name.startswith("local_reset") else 1):
            buffers = [before.copy() for before, _ in arguments]
            machine.launch(control_code, HostMemory(buffers))
            for buffer, (_, expected) in zip(buffers, arguments, strict=True):
                np.testing.assert_array_equal(buffer, expected)
    races = [warning for warning in caught if warning.category is RaceWarning]
    assert bool(races) == (name == "shim_dma_bd_reuse"), [str(race.message) for race in races]
