"""The self-test before the first launch, on stand-ins for NPUs whose cores have defects."""

from functools import cache

import fake_driver
import fake_pyxrt
import numpy as np
import pytest
from hardware_designs import running_sum
from step_designs import mapping

import iron
from iron.cli import main
from iron.codegen.machine.forms import form_name
from iron.device.isa import Instruction, instruction_set
from iron.runtime.hardware.self_test import guard

ROWS = np.arange(512, dtype=np.int32).reshape(64, 8)
NAMES = {"npu1": "RyzenAI-npu1", "npu2": "NPU Strix"}
AIE2, AIE2P = instruction_set("aie2"), instruction_set("aie2p")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    driver = fake_driver.Driver(tmp_path / "machine", monkeypatch)
    monkeypatch.delenv("IRON_SELF_TEST")
    monkeypatch.setattr(guard, "cache_directory", lambda: tmp_path / "cache")
    return driver


@cache
def compiled(device="npu2"):
    return iron.compile(running_sum(device))


def assert_sums(program, backend="npu"):
    with program.load(backend) as session:
        np.testing.assert_array_equal(session.run(src=ROWS, rows=64)["dst"], ROWS.cumsum(0))


def refusal(device="npu2", backend="npu"):
    with pytest.raises(iron.IronError, match="fails its self-test") as raised:
        compiled(device).load(backend)
    assert 'kernels="peano"' in raised.value.hint
    return raised.value.message.partition("): ")[2]


def form(isa, name):
    return next(opcode for opcode in isa.opcodes if form_name(opcode) == name)


def mistaking(isa, name, other):
    """The cores take one form for another that has the same operands."""
    real, taken = form(isa, name), form(isa, other)
    return lambda instruction: instruction._replace(opcode=taken) if instruction.opcode is real else instruction


def stopping_at(isa, name):
    real, done = form(isa, name), Instruction(form(isa, "done"))
    return lambda instruction: done if instruction.opcode is real else instruction


def loops_that_run_once(isa):
    """As someone's did on a Strix Halo."""
    return lambda each: Instruction(isa.fillers[each.opcode.slot]) if each.operands[:1] == ("lc",) else each


def test_it_runs_once_for_each_firmware(driver, generation, monkeypatch):
    driver.name_file.write_text(NAMES[generation.name])
    assert_sums(compiled(generation.name))
    assert driver.launches > 300 and not driver.contexts
    monkeypatch.setattr(guard, "_known", {})  # As in a new process.
    driver.launches, driver.defect = 0, stopping_at(instruction_set(generation.architecture), "ret lr")
    compiled(generation.name).load("npu").close()
    assert driver.launches == 0
    driver.firmware = (1, 1, 2, 65)
    message = refusal(generation.name)
    assert "`ret lr`" in message and message.endswith("hangs the core") and driver.launches == 1


def test_a_wrong_instruction_is_named_and_refused(driver):
    driver.name_file.write_text(NAMES["npu1"])
    driver.defect = mistaking(AIE2, "vmin_ge.s16 x, mask, x, x", "vmin_ge.d16 x, mask, x, x")
    assert refusal("npu1") == "`vmin_ge.s16 x, mask, x, x` gives a wrong result"
    driver.launches = 0
    assert refusal("npu1") and driver.launches == 0 and not driver.contexts


def test_a_form_that_hangs_the_core_is_named(driver):
    driver.defect = stopping_at(AIE2P, "clz r, r")
    assert refusal() == "`clz r, r` hangs the core"


def test_a_broken_load_is_blamed_and_not_all_that_it_feeds(driver):
    driver.defect = mistaking(AIE2P, "vlda bm, [p], #64", "vlda bm, [p, #64]")
    assert refusal() == "`vlda bm, [p], #64` gives a wrong result"


def test_broken_hardware_loops_are_done_without(driver, monkeypatch):
    driver.defect = loops_that_run_once(AIE2P)
    adding, values = mapping(lambda x: x + 1, (2, 1024), "npu2"), np.arange(2048, dtype=np.int32).reshape(2, 1024)
    with iron.Design("model") as model:
        model.call(adding, x=model.input("x", (2, 1024), np.int32), y=model.output("y", (2, 1024), np.int32))
    programs = [iron.compile(model), iron.compile(adding)]
    for program in programs:
        with pytest.warns(RuntimeWarning, match="a hardware loop of length 1 gives a wrong.*hardware_loops=False"):
            np.testing.assert_array_equal(program.run(x=values, backend="npu")["y"], values + 1)
        program.close()
    monkeypatch.setenv("IRON_SELF_TEST", "0")
    with pytest.raises((AssertionError, iron.IronError)), programs[1] as program:
        np.testing.assert_array_equal(program.run(x=values, backend="npu")["y"], values + 1)


def test_it_guards_launches_through_xrt_too(driver, monkeypatch):
    fake_pyxrt.install(monkeypatch).defect = mistaking(AIE2P, "ltu r, r, r", "lt r, r, r")
    monkeypatch.delenv("IRON_SELF_TEST")
    assert refusal(backend="xrt") == "`ltu r, r, r` gives a wrong result"


def test_it_leaves_designs_without_our_code_alone(driver):
    with iron.Design("copy") as design:
        inward = iron.ObjectFifo("inward", (8,), np.int32)
        outward = inward.forward()
        with iron.runtime_sequence():
            inward.fill(design.input("a", (8,), np.int32))
            outward.drain(design.output("b", (8,), np.int32))
    with iron.compile(design) as program:
        np.testing.assert_array_equal(program.run(a=ROWS[1], backend="npu")["b"], ROWS[1])
    assert driver.launches == 1


def test_a_design_for_the_other_generation_is_refused_as_such(driver):
    with pytest.raises(iron.LaunchError, match="the design is for npu1"):
        compiled("npu1").load("npu")
    assert driver.launches == 0


def test_a_launch_that_the_driver_fails_is_no_verdict(driver, tmp_path):
    driver.outcome = fake_driver.ERROR
    with pytest.raises(iron.IronError, match=r"in the self-test of .*ended in state ERROR"):
        compiled().load("npu")
    assert not (tmp_path / "cache").exists() and not driver.contexts


def test_doctor_repeats_it_and_reports_the_failing_probe(driver, tmp_path, capsys):
    driver.defect = stopping_at(AIE2P, "ret lr")
    assert refusal().endswith("hangs the core")
    driver.defect = mistaking(AIE2P, "ashl r, r, r", "lshl r, r, r")
    assert main(["doctor", "-o", str(tmp_path / "my report.txt")]) == 0
    output, report = " ".join(capsys.readouterr().out.split()), (tmp_path / "my report.txt").read_text()
    assert "self-test unfit `ashl r, r, r` gives a wrong result" in output and "npu: needs self-test" in output
    assert all(words in report for words in ("firmware 1.1.2.64", "ashl r", "input:", "simulator:", "NPU:"))
    assert refusal() == "`ashl r, r, r` gives a wrong result"
