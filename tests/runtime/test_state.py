"""On-chip state is restored or its loss is raised, on every back end. Nothing here touches an NPU."""

from types import SimpleNamespace

import fake_driver
import fake_pyxrt
import numpy as np
import pytest
from peer import assert_conforms, needs_aiecc
from support import I32, host, refused

import iron
from iron import Design, ObjectFifo, core, runtime_sequence
from iron.runtime import state

W = np.array([10, 20, 30, 40], I32)
ROW = np.ones((1, 4), I32)


def weights(device="npu2", log=False):
    with Design("weights", device=device) as design:
        ws, xs, ys = (ObjectFifo(name, (4,), I32) for name in "wxy")

        @core
        def pick():
            kept = iron.local((4,), I32, persistent=True)
            with iron.when(iron.launched("load")), ws.consume() as w:
                kept[:] = w
            with iron.when(iron.launched("step")), xs.consume() as x, ys.produce() as y:
                y[:] = kept[x[0]]

        with runtime_sequence("load"):
            ws.fill(design.input("w", (4,), I32))
        with runtime_sequence("step"):
            xs.fill(design.input("x", (4,), I32))
            ys.drain((design.scratch if log else design.output)("y", (4,), I32))
    with pytest.warns(iron.UncheckedWarning, match="the core tests it"):
        return iron.compile(design)


def running_sum(device="npu2", persistent=True):
    with Design("running sum", device=device) as design:
        xs, ys = ObjectFifo("xs", (4,), I32), ObjectFifo("ys", (4,), I32)

        @core
        def add():
            total = iron.local((4,), I32, persistent=persistent)
            with xs.consume() as x, ys.produce() as y:
                total += x
                y[:] = total

        host(design, {xs: 1}, {ys: 1})
    return iron.compile(design)


def delay(device="npu2"):
    """No core: a memory tile gives each launch the object of the one before."""
    with Design("delay", device=device) as design:
        xs = ObjectFifo("xs", (4,), I32, init=[W])
        host(design, {xs: 1}, {xs.forward(name="ys"): 1})
    return iron.compile(design)


@pytest.fixture(params=["sim", "vliw", "npu", "xrt"])
def device(request, tmp_path, monkeypatch):
    """A back end, and how its array is lost. The stand-ins lose it without any call of ours."""
    lose = iron.Session.inject_state_loss
    if request.param == "npu":
        driver = fake_driver.Driver(tmp_path, monkeypatch)
        lose = lambda session: driver.suspend()  # noqa: E731
    elif request.param == "xrt":
        world = fake_pyxrt.install(monkeypatch)
        lose = lambda session: world.latest_context.reset()  # noqa: E731
    return SimpleNamespace(backend=request.param, lose=lose)


def step(session, index):
    return session.launch("step", {"x": np.full(4, index, I32)})["y"][0]


def test_loaded_weights_outlast_a_suspend_and_a_failed_launch(device, monkeypatch):
    monkeypatch.setattr(state, "JOURNAL_LAUNCHES", 2)
    with weights().load(device.backend) as session:
        for scale in (1, 2, 3, 4):
            given = W * scale
            session.launch("load", {"w": given})
            given[:] = 0
            assert step(session, 0) == 10 * scale
        device.lose(session)
        assert [step(session, 1), step(session, 2)] == [80, 120]
        with pytest.raises(iron.SimulationError):
            step(session, 99)
        assert step(session, 3) == 160


@pytest.mark.parametrize("build", [running_sum, delay])
def test_state_that_every_launch_changes_is_made_again(device, build):
    expected = [1, 3, 6, 10, 15] if build is running_sum else [10, 1, 2, 3, 4]
    with build().load(device.backend) as session:
        for number, value in enumerate(expected, 1):
            if number in (1, 3, 4):
                device.lose(session)
            assert session.run(xs=ROW * number)["ys"][0, 0] == value


def test_a_loss_that_cannot_be_made_good_is_raised_once(device, monkeypatch):
    monkeypatch.setattr(state, "JOURNAL_LAUNCHES", 2)
    with running_sum().load(device.backend) as session:
        assert [session.run(xs=ROW)["ys"][0, 0] for _ in range(3)] == [1, 2, 3]
        device.lose(session)
        with refused("state is lost", "this local is persistent", "over 2 launches", kind=iron.StateLost):
            session.run(xs=ROW)  # here
        assert session.run(xs=ROW)["ys"][0, 0] == 1


def test_a_launch_that_has_spoiled_a_scratch_tensor_is_not_repeated():
    session = weights(log=True).load()
    session.launch("load", {"w": W})
    session.inject_state_loss()
    with refused("wrong values to a scratch tensor", kind=iron.StateLost):
        session.launch("step", {"x": W * 0})  # here


def test_a_design_without_state_pays_nothing():
    program = running_sum(persistent=False)
    assert [tensor.name for tensor in program.design.graph.tensors] == ["xs", "ys"]
    assert "2: 4 bytes, 'iron.receipts'" in running_sum().report


@pytest.mark.parametrize("image", ["xclbin", "pdi"])
@pytest.mark.parametrize("name", ["npu1", "npu2"])
def test_replay_takes_the_designs_own_tensors(image, name):
    program, result = running_sum(name), np.zeros((1, 4), I32)
    iron.sim.replay(getattr(program, image), program.control_code, [W[None], result])
    np.testing.assert_array_equal(result[0], W)
    with pytest.raises(iron.LaunchError, match="but got 1 buffers"):
        iron.sim.replay(getattr(program, image), program.control_code, [W[None]])


def test_the_mark_shares_a_channel_where_none_is_free():
    with Design("crowded", device="npu1_1col") as design:
        xs, ys, zs = (ObjectFifo(name, (4,), I32) for name in ("xs", "ys", "zs"))

        @core
        def add():
            total = iron.local((4,), I32, persistent=True)
            with xs.consume() as x, ys.produce() as y, zs.produce() as z:
                total += x
                y[:], z[:] = total, -total

        host(design, {xs: 1}, {ys: 1, zs: 1})
    program, outputs = iron.compile(design), np.zeros((2, 1, 4), I32)
    program.run(xs=ROW)
    program.session().inject_state_loss()
    assert program.run(xs=ROW)["zs"][0, 0] == -2
    iron.sim.replay(program.xclbin, program.control_code, [ROW, *outputs])
    assert outputs[:, 0, 0].tolist() == [1, -1]


@needs_aiecc
@pytest.mark.parametrize(("build", "name"), [(running_sum, "npu1"), (delay, "npu2")])
def test_aiecc_derives_the_same_binaries(build, name, tmp_path):
    assert_conforms(build(name), tmp_path)


def test_replay_finds_room_for_the_mark_after_five_tensors():
    with Design("five") as design:
        xs, ys = ObjectFifo("xs", (4,), I32), ObjectFifo("ys", (4,), I32)

        @core
        def add():
            total = iron.local((4,), I32, persistent=True)
            for _ in iron.range(4):
                with xs.consume() as x:
                    total += x
            with ys.produce() as y:
                y[:] = total

        with runtime_sequence():
            for name in "abcd":
                xs.fill(design.input(name, (4,), I32))
            ys.drain(design.output("y", (4,), I32))
    program, result = iron.compile(design), np.zeros(4, I32)
    iron.sim.replay(program.xclbin, program.control_code, [W, W, W, W, result])
    np.testing.assert_array_equal(result, 4 * W)
