"""An image from Chess for npu2, and an old one with control code as text, in the folder `IRON_MORE_BINARIES` names."""

import os
from pathlib import Path

import numpy as np
import pytest

import iron

FOLDER = Path(os.environ.get("IRON_MORE_BINARIES", "absent"))
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="IRON_MORE_BINARIES names no folder of real binaries")


@pytest.mark.parametrize(
    ("image", "control_code", "length", "output", "function"),
    [
        ("add_one.pdi", "add_one_insts.txt", 1024, 1, lambda x: x + 1),
        ("add_blockwrite/aie.xclbin", "add_blockwrite/insts.bin", 64, 2, lambda x: x + [1, 2, 3, 4, 42, 6, 7, 8] * 8),
    ],
)
def test_each_gives_the_result_of_its_source(image, control_code, length, output, function):
    buffers = [np.random.default_rng(0).integers(-(2**29), 2**29, length, np.int32), *np.zeros((2, length), np.int32)]
    iron.sim.replay(*(next(FOLDER.rglob(name)).read_bytes() for name in (image, control_code)), buffers)
    np.testing.assert_array_equal(buffers[output], function(buffers[0]))
