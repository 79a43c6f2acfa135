"""The XRT back end, against a stand-in for pyxrt. Nothing here touches an NPU."""

import sys
from pathlib import Path

import fake_pyxrt
import numpy as np
import pytest
from hardware_designs import ROWS, many_arguments, running_sum, summed, two_sequences

import iron
from iron.cli import main

GALLERY = Path(__file__).parents[2] / "programming_examples"
both_flows = pytest.mark.parametrize("flow", ["xclbin", "elf"])


@pytest.fixture
def npu(tmp_path, monkeypatch):
    """With none of AMD's tools to be found."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", str(tmp_path))
    return fake_pyxrt.install(monkeypatch)


@both_flows
@pytest.mark.parametrize(("device", "name"), [("npu1", "RyzenAI-npu1"), ("npu2_2col", "NPU Krackan 1")])
def test_parameters_and_eight_arguments_on_one_context(npu, flow, device, name):
    npu.name, program, made = name, iron.compile(many_arguments(device), flow=flow), set()
    for seed, (gain, start) in enumerate([(3, 0), (-(2**31), 16), (-7, 5), (-7, 5)]):
        inputs = np.random.default_rng(seed).integers(-99, 99, (7, 32), np.int32)
        named = {f"in{i}": row for i, row in enumerate(inputs)}
        out = program.run(**named, gain=gain, start=start, backend="xrt")["out"]
        np.testing.assert_array_equal(out, inputs[:, start : start + 16] * np.int32(gain))
        made.add((npu.contexts, npu.buffers))
    assert made == {(1, 3)}


@both_flows
def test_run_time_sizes_share_a_context(npu, flow):
    program = iron.compile(running_sum(), flow=flow)
    for rows in (5, 64, 2, 5, 2):
        np.testing.assert_array_equal(program.run(src=ROWS, rows=rows, backend="xrt")["dst"], summed(rows))
    assert npu.contexts == 1


@both_flows
def test_more_sizes_than_stay_on_the_device(npu, monkeypatch, flow):
    monkeypatch.setattr("iron.runtime.hardware.xrt._KEPT", 2)
    program = iron.compile(running_sum(), flow=flow, optimize=False)
    for rows in (1, 2, 3, 1, 3):
        np.testing.assert_array_equal(program.run(src=ROWS, rows=rows, backend="xrt")["dst"], summed(rows))


@both_flows
def test_several_sequences(npu, flow):
    program, values = iron.compile(two_sequences(), flow=flow), np.arange(8, dtype=np.int16)
    for gain in (2, -3):
        np.testing.assert_array_equal(program.run(a=values, gain=gain, backend="xrt")["a_out"], values * gain)
        result = program.sequence("minus b").run(b=values, gain=gain, backend="xrt")
        np.testing.assert_array_equal(result["b_out"], values * -gain)


def test_state_is_kept_in_the_xclbin_flow_and_refused_where_it_might_be_lost(npu):
    program = iron.compile(running_sum(persistent=True))
    program.run(src=ROWS, rows=3, backend="xrt")
    np.testing.assert_array_equal(program.run(src=ROWS, rows=1, backend="xrt")["dst"][0], summed(3)[2] + ROWS[0])
    with pytest.raises(iron.LaunchError, match=r"(?s)hardware_designs.py:\d+: .*may reset it.*persistent.*'xclbin'"):
        iron.compile(running_sum(persistent=True), flow="elf").load("xrt")


@both_flows
@pytest.mark.parametrize(
    ("state", "words"), [("ERT_CMD_STATE_TIMEOUT", "watchdog stopped"), ("ERT_CMD_STATE_ERROR", "state ERROR")]
)
def test_a_failed_launch_is_reported_and_the_next_starts_afresh(npu, monkeypatch, flow, state, words):
    monkeypatch.setenv("IRON_TIMEOUT", "250")
    program, npu.outcome = iron.compile(running_sum(), flow=flow), state
    with pytest.raises(iron.IronError, match=rf"test_xrt.py:\d+: .*{words}"):
        program.run(src=ROWS, rows=4, backend="xrt")
    npu.outcome = None
    np.testing.assert_array_equal(program.run(src=ROWS, rows=4, backend="xrt")["dst"], summed(4))
    assert (npu.contexts, npu.waits) == (2, [250_000, 250_000])


@pytest.mark.parametrize("text", ["0", "-1", "soon", "nan", "inf", "1e9"])
def test_a_bad_time_out(npu, monkeypatch, text):
    monkeypatch.setenv("IRON_TIMEOUT", text)
    with pytest.raises(iron.LaunchError, match="IRON_TIMEOUT must be"):
        iron.compile(running_sum()).load("xrt")


def test_what_is_missing_is_said_before_anything_is_loaded(npu, monkeypatch):
    program = iron.compile(running_sum(), flow="elf")
    monkeypatch.delattr(fake_pyxrt.run, "get_ctrl_scratchpad_bo")
    for name, words in [
        ("NPU Phoenix", "(?s)for npu2, but this machine's NPU Phoenix is an npu1.*device='npu1'"),
        (None, "XRT cannot open an NPU: No such device"),
        ("NPU Strix", "(?s)too old.*flow='xclbin'"),
    ]:
        npu.name = name
        with pytest.raises(iron.IronError, match=words):
            program.load("xrt")
    monkeypatch.setitem(sys.modules, "pyxrt", None)
    with pytest.raises(iron.IronError, match="(?s)pyxrt cannot be imported.*install XRT"):
        program.load("xrt")
    assert not npu.contexts


def test_iron_run_prints_the_same_on_both_back_ends(npu, capsys):
    printed = []
    for backend in ("sim", "xrt"):
        assert main(["run", str(GALLERY / "scale.py"), "-P", "gain=3", "--backend", backend]) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] and npu.waits


def test_iron_compare_passes_equal_results_and_fails_others(npu, tmp_path, capsys):
    folder = tmp_path / "some examples"
    folder.mkdir()
    for name in ("scale.py", "matmul_single_core.py"):
        (folder / name).write_bytes((GALLERY / name).read_bytes())
    assert main(["compare", str(folder), "--backend", "xrt"]) == 0
    assert capsys.readouterr().out.count("same bits") == 4 == len(npu.waits) / 2
    npu.spoil = True
    assert main(["compare", str(folder / "scale.py"), "--flow", "elf"]) == 1
    out, err = capsys.readouterr()
    assert "FAILED" in out and "Mismatched elements: 1 " in out and err == "error: 1 comparison failed\n"
