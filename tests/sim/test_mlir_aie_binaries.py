"""The simulator against binaries from the real toolchain."""

import numpy as np
import pytest
from peer import CASES, needs_cases

import iron
from iron.emit.disassembly import disassemble

pytestmark = needs_cases
FOLDERS = sorted(path for path in (CASES / "toolchain").glob("*") if path.is_dir())
CORE_FREE = [folder for folder in FOLDERS if (folder / "data.npz").exists()]


def load(folder):
    data = np.load(folder / "data.npz")
    before, after = ([data[f"{when}{i}"] for i in range(len(data) // 2)] for when in ("before", "after"))
    return (folder / "config.bin").read_bytes(), (folder / "insts.bin").read_bytes(), before, after


@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize("folder", CORE_FREE, ids=lambda folder: folder.name)
def test_replay_gives_numpys_result(folder, seed):
    configuration, control_code, buffers, expected = load(folder)
    iron.sim.replay(configuration, control_code, buffers, seed=seed)
    for got, want in zip(buffers, expected, strict=True):
        np.testing.assert_array_equal(got, want)


def test_all_thirteen_designs_are_replayed():
    assert len(CORE_FREE) >= 13


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_register_of_a_real_binary_has_a_name(folder):
    for name in ("config.bin", "insts.bin"):
        text = disassemble((folder / name).read_bytes())
        assert "bd[" in text
        assert " register 0x" not in text
