"""The CDO's codec, and our configuration as a CDO against aiecc's."""

from containers import ROUNDS, programs
from hypothesis import given
from hypothesis import strategies as st
from peer import needs_aiecc, register_state, tool

from iron.device.tiles import DEVICES
from iron.emit.image import image_cdo
from iron.formats import cdo, txn

words = st.integers(0, 2**32 - 1)
blocks = st.builds(lambda n, word: (word,) * n, st.integers(2, 5) | st.integers(250, 258), words)
writes = st.builds(txn.Write, words, words) | st.builds(txn.MaskWrite, words, words, words)


def state_after(data):
    return register_state(txn.encode(DEVICES["npu2"], cdo.decode(data).ops))


@given(st.lists(writes | st.builds(txn.BlockWrite, words, blocks), max_size=12))
def test_a_cdo_round_trips_with_its_data_aligned(ops):
    commands = cdo.decode(cdo.encode(ops))
    assert list(commands.ops) == ops
    for op, offset in zip(ops, commands.offsets, strict=True):
        assert not isinstance(op, txn.BlockWrite) or (offset + 12 + 4 * (len(op.data) >= 253)) % 16 == 0


@needs_aiecc
def test_the_cdo_leaves_the_registers_as_aieccs_does(tmp_path):
    for program in programs(ROUNDS // 50, cores=False):
        (tmp_path / "aie.mlir").write_text(program.mlir)
        tool(tmp_path, "aiecc", "--no-progress", "--get-cdo", "aie.mlir")
        theirs = (tmp_path / "cdo_main/main_aie_cdo_init.bin").read_bytes()
        assert state_after(theirs) == state_after(image_cdo(program.design, {}))
