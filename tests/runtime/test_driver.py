"""`backend="npu"`, against a stand-in for the Linux driver. Nothing here touches an NPU."""

import errno
import os
import shutil
import sys
from pathlib import Path

import fake_driver
import numpy as np
import pytest
from hardware_designs import ROWS, many_arguments, running_sum, summed, two_sequences
from step_designs import mapping

import iron
from iron.cli import main
from iron.formats import txn
from iron.runtime.hardware.interface import generation_of

GALLERY = Path(__file__).parents[2] / "programming_examples"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return fake_driver.Driver(tmp_path / "machine", monkeypatch)


@pytest.mark.parametrize(
    ("device", "name", "tensors", "gives_addresses"),
    [("npu1", "RyzenAI-npu1", 2, False), ("npu2_2col", "NPU Gorgon Point 2", 7, True), ("npu2", "NPU Strix", 8, False)],
)
def test_launches_with_parameters_share_one_context(driver, device, name, tensors, gives_addresses):
    driver.name_file.write_text(name)
    driver.gives_addresses = gives_addresses
    program = iron.compile(many_arguments(device, tensors))
    for seed, (gain, start) in enumerate([(3, 0), (-(2**31), 16), (-7, 5), (-7, 5)]):
        inputs = np.random.default_rng(seed).integers(-99, 99, (tensors - 1, 32), np.int32)
        named = {f"in{i}": row for i, row in enumerate(inputs)}
        out = program.run(**named, gain=gain, start=start, backend="npu")["out"]
        np.testing.assert_array_equal(out, inputs[:, start : start + 16] * np.int32(gain))
    assert driver.made == 1
    assert driver.buffers[driver.contexts[1].image].device.tobytes() == program.pdi
    assert driver.contexts[1].columns == program.design.graph.device.columns


def test_control_code_of_other_lengths_takes_bounded_room(driver):
    program = iron.compile(running_sum(), optimize=False)
    for rows in (1, 5, 2, 64, 3, 1, *range(6, 14), 5):
        np.testing.assert_array_equal(program.run(src=ROWS, rows=rows, backend="npu")["dst"], summed(rows))
    assert [buffer.kind for buffer in driver.buffers.values()].count(fake_driver.DEV) == 1 + 8  # The image, and codes.


def test_several_sequences(driver):
    program, values = iron.compile(two_sequences()), np.arange(8, dtype=np.int16)
    np.testing.assert_array_equal(program.run(a=values, gain=2, backend="npu")["a_out"], values * 2)
    np.testing.assert_array_equal(
        program.sequence("minus b").run(b=values, gain=2, backend="npu")["b_out"], values * -2
    )


def open_files(driver):
    links = [path for path in Path("/proc/self/fd").iterdir() if path.exists() and path.samefile(driver.path)]
    return len(links) - len(driver.buffers)  # The stand-in keeps one for each buffer.


def test_a_closed_session_holds_nothing_and_says_so(driver):
    program = iron.compile(running_sum())
    with program.load("npu") as session:
        outputs = session.run(src=ROWS, rows=3)
    session.close()
    assert not driver.contexts and open_files(driver) == 0
    np.testing.assert_array_equal(outputs["dst"], summed(3))
    with pytest.raises(iron.LaunchError, match=r"test_driver.py:\d+: the session is closed"):
        session.run(src=ROWS, rows=3)


def test_a_program_closes_its_sessions_and_loads_again(driver):
    with iron.compile(running_sum()) as program:
        program.run(src=ROWS, rows=3, backend="npu")
        program.benchmark(2, rows=3, backend="npu")
        assert list(driver.contexts) == [1]
    assert not driver.contexts
    np.testing.assert_array_equal(program.run(src=ROWS, rows=2, backend="npu")["dst"], summed(2))


def test_contexts_run_out_only_while_their_sessions_are_in_use(driver):
    driver.most_contexts = 1
    program = iron.compile(running_sum())
    program.run(src=ROWS, rows=3, backend="npu")
    with pytest.raises(iron.IronError, match=r"(?s)cannot create a context.*6 contexts.*close sessions"):
        program.load("npu")
    del program
    np.testing.assert_array_equal(iron.compile(running_sum()).run(src=ROWS, rows=2, backend="npu")["dst"], summed(2))


@pytest.mark.parametrize(
    ("outcome", "kind", "words"),
    [
        (fake_driver.TIMEOUT, iron.Hang, "watchdog stopped the launch.*tdr_timeout_ms"),
        ("never", iron.Hang, "did not end within 0.05 s.*IRON_TIMEOUT"),
        (fake_driver.ERROR, iron.IronError, "ended in state ERROR.*dmesg"),
    ],
)
def test_a_failed_launch_is_reported_and_the_next_starts_afresh(driver, monkeypatch, outcome, kind, words):
    monkeypatch.setenv("IRON_TIMEOUT", "0.05" if outcome == "never" else "60")
    program, driver.outcome = iron.compile(running_sum()), outcome
    with pytest.raises(kind, match=rf"(?s)test_driver.py:\d+: .*{words}"):
        program.run(src=ROWS, rows=4, backend="npu")
    assert not driver.contexts
    driver.outcome = None
    np.testing.assert_array_equal(program.run(src=ROWS, rows=4, backend="npu")["dst"], summed(4))


@pytest.mark.parametrize("first_column", [0, 3])
def test_a_hang_is_explained_in_the_users_names(driver, first_column):
    program = iron.compile(many_arguments("npu2_2col", 2))
    design, ops = program.design, txn.decode(program.control_code).ops
    core, routes = design.cores["multiply"], {route.fifos: route for route in design.routes}
    xs, ys = routes["xs",], routes["ys",]
    room = next(port.acquire for port in core.ports if port.fifo == "ys")
    sending = next(each for each in design.programs if each.channel == ys.source).steps[1]
    driver.stuck = {
        core.tile: {
            "core": 1 | 1 << 9,
            "pc": 0x1A0,
            ("lock", room.number): 2,
            ("lock", core.gate.number): 1,
            ("mm2s", ys.source.number): 2 | 1 << 2 | sending.id << 24,
        },
        xs.source.tile: {},
        ys.sinks[0].tile: {},
    }
    driver.stuck[xs.source.tile]["mm2s", xs.source.number] = 1 << 16
    driver.stuck[ys.sinks[0].tile]["s2mm", ys.sinks[0].number] = 2 | 1 << 4
    driver.operation = next(n for n, op in enumerate(ops) if isinstance(op, txn.Sync) and op.direction == 0)
    driver.outcome, driver.first_column = fake_driver.TIMEOUT, first_column
    with pytest.raises(iron.Hang) as caught:
        program.run(in0=ROWS.ravel()[:32], gain=1, start=0, backend="npu")
    assert [text for _, text in caught.value.notes] == [
        f"the control code is at operation {driver.operation} of {len(ops)}, which waits for the host's drain of 'ys'",
        "core 'multiply' waits for an object of 'xs', at address 0x1a0",
        "the host's fill of 'xs' has an address that the host's memory does not decode",
        "the host's drain of 'ys' waits for data",
        f"the DMA of 'ys' from core 'multiply' waits for an object to send: lock {sending.acquire.name!r} is 0",
    ]
    assert caught.value.notes[1][0] == core.loc


def test_a_hang_of_a_model_names_the_step_and_its_cores(driver):
    first, second = (mapping(lambda x, n=n: x + n, device="npu2", name=f"add {n}") for n in (1, 2))
    with iron.Design("model") as design:
        between = design.call(first, x=design.input("x", (4, 16), np.int32))["y"]
        design.call(second, x=between, y=design.output("y", (4, 16), np.int32))
    program, x = iron.compile(design), ROWS.reshape(-1, 16)[:4]
    ops = txn.decode(program.control_code).ops
    driver.outcome = fake_driver.TIMEOUT
    with pytest.raises(iron.Hang, match="does not say which"):
        program.run(x=x, backend="npu")
    driver.operation = max(number for number, op in enumerate(ops) if isinstance(op, txn.Sync))
    with pytest.raises(iron.Hang, match=r"(?s)step 2 of 2, which runs 'add 2'.*drain of 'ys'.*core 'work' is running"):
        program.run(x=x, backend="npu")


@pytest.mark.parametrize(
    ("generation", "names"),
    [
        ("npu1", ["RyzenAI-npu1", "NPU Phoenix"]),
        ("npu2", ["RyzenAI-npu4", "RyzenAI-npu5", "RyzenAI-npu6", "NPU Strix", "NPU Strix Halo", "NPU Krackan 2"]),
        ("npu2", ["NPU Gorgon Point 1", "NPU Gorgon Point 3"]),
    ],
)
def test_device_names(generation, names):
    assert {generation_of(name).name for name in names} == {generation}


def test_what_does_not_fit_is_refused_and_leaves_nothing_open(driver):
    def refused(words, **options):
        with pytest.raises(iron.IronError, match=f"(?s){words}"):
            iron.compile(running_sum(), **options).load("npu")
        assert not driver.contexts

    refused("compiled for the ELF flow.*flow='xclbin'", flow="elf")
    driver.columns = 4
    refused("for 8 columns, and the driver offers 4.*npu2_4col")
    driver.name_file.write_text("RyzenAI-npu1")
    refused("for npu2, but this machine's RyzenAI-npu1 is an npu1.*device='npu1'")
    driver.name_file.write_text("RyzenAI-npu11")
    refused("RyzenAI-npu11 has AIE4 cores")


def test_each_reason_for_having_no_device_has_its_own_remedy(driver, monkeypatch):
    program = iron.compile(running_sum())

    def refused(words):
        with pytest.raises(iron.IronError, match=f"(?s){words}"):
            program.load("npu")

    for number, words in [(errno.EACCES, "Permission denied.*usermod -aG"), (errno.EINVAL, "amd_iommu=off")]:
        with monkeypatch.context() as patch:
            patch.setattr(os, "open", lambda *_: fake_driver.refuse(number))
            refused(words)
    driver.path.rename(driver.path.with_name("elsewhere"))
    refused("container.*--device .*accel1")
    shutil.rmtree(driver.sysfs / "class")
    refused("has no NPU.*firmware settings")
    pci = driver.sysfs / "bus/pci/devices/0000:c4:00.1"
    pci.mkdir(parents=True)
    (pci / "vendor").write_text("0x1022\n")
    (pci / "device").write_text("0x1502\n")
    refused("has an NPU, but the amdxdna driver is not loaded.*6.14")
    (driver.sysfs / "module/amdxdna").mkdir(parents=True)
    refused("did not take the NPU.*amdnpu/1502_00")
    monkeypatch.setattr(sys, "platform", "win32")
    refused("calls the Linux driver.*'xrt'")


def test_iron_run_prints_the_same_on_the_simulator_and_the_driver(driver, capsys):
    printed = []
    for backend in ("sim", "npu"):
        assert main(["run", str(GALLERY / "scale.py"), "-P", "gain=3", "--backend", backend]) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] and driver.launches == 1


def test_iron_compare_needs_no_checkout(driver, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PEANO_INSTALL_DIR", "nowhere")
    driver.most_contexts = 1
    assert main(["compare", "scale", "passthrough", "external_kernel"]) == 0
    out = capsys.readouterr().out
    assert "external_kernel xclbin skipped" in " ".join(out.split())
    assert out.count("same bits") == 2 == driver.launches / 2 and not driver.contexts
    driver.spoil = True
    assert main(["compare", "scale"]) == 1
    assert "FAILED" in capsys.readouterr().out
    assert main(["compare", "scael"]) == 1
    assert "no script or example named scael" in capsys.readouterr().err


def test_doctor_names_the_npu_and_tries_a_launch(driver, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("iron.runtime.hardware.self_test.guard.cache_directory", lambda: tmp_path)

    def doctor():
        assert main(["doctor", "-o", str(tmp_path / "report.txt")]) == 0
        return " ".join(capsys.readouterr().out.split())

    output = doctor()
    assert "NPU ok NPU Strix: device='npu2', 8 columns, firmware 1.1.2.64" in output
    assert "launch ok" in output and "--backend npu: ready" in output and not driver.contexts
    assert "self-test ok all" in output and "probes passed" in (tmp_path / "report.txt").read_text()
    driver.spoil = True
    assert (
        "launch unfit" in (output := doctor())
        and "self-test untried" in output
        and "--backend npu: needs launch" in output
    )
