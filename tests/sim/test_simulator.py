"""The simulator trusts only the bytes, and is suspicious of them."""

import numpy as np
import pytest
from msgspec.structs import replace
from support import I32, host

import iron
from iron import Design, ObjectFifo, core
from iron.device.registers import BD, CHANNEL_CONTROL, QUEUE, register_address
from iron.device.tiles import DEVICES, MEM, Coord
from iron.formats import txn
from iron.sim.host_memory import HostMemory

DEVICE, HOST, LINK = DEVICES["npu1_1col"], Coord(0, 0), Coord(0, 1)
FILL, DRAIN = (register_address(HOST, f"{direction}_queue") for direction in ("mm2s", "s2mm"))


@pytest.fixture(scope="module")
def streams():
    """Ten objects of 16 through a memory tile, as lists of operations: descriptor 0 drains and 1 fills."""
    with Design("loop", device=DEVICE.name) as design:
        xs = ObjectFifo("xs", (16,), I32)
        host(design, {xs: 10}, {xs.forward(): 10})
    program = iron.compile(design)
    return [list(txn.decode(data).ops) for data in (program.configuration, program.control_code)]


def replay(configuration, control_code, sizes=(160, 160)):
    buffers = [np.arange(sizes[0], dtype=I32), np.zeros(sizes[1], I32)]
    iron.sim.replay(txn.encode(DEVICE, configuration), txn.encode(DEVICE, control_code), buffers)
    return buffers[1]


def with_fields(ops, tile, bd, **fields):
    """Change one descriptor inside whichever block write holds it."""
    layout, address = BD[tile.kind], register_address(tile, "bd", bd)
    for op in ops:
        if isinstance(op, txn.BlockWrite) and 0 <= (at := (address - op.address) // 4) < len(op.data):
            words = layout.pack(layout.unpack(op.data[at : at + 8]) | fields)
            op = replace(op, data=(*op.data[:at], *words, *op.data[at + 8 :]))
        yield op


def test_it_follows_the_bytes(streams):
    configuration, code = streams
    assert replay(configuration, code).tolist() == list(range(160))
    transposing = with_fields(code, HOST, 1, d0_wrap=10, d0_step=16, d1_step=1)
    assert replay(configuration, transposing).tolist() == np.arange(160).reshape(10, 16).T.ravel().tolist()


def test_fresh_memory_is_poisoned(streams):
    configuration, code = streams
    out = replay(with_fields(configuration, LINK, 2, address=MEM.memory // 4 + 5000), code)
    assert np.isnan(out.view(np.float32)[:16]).all()


def test_a_starved_drain_is_a_hang_that_says_who_waits(streams):
    configuration, code = streams
    with pytest.raises(iron.Hang) as caught:
        replay(configuration, with_fields(code, HOST, 1, length=152))
    for words in ("waits for shim (0, 0) S2MM 0", "received 144 of 160", "received 8 of 16", "waits for lock 0"):
        assert words in str(caught.value)


def test_streams_hold_only_a_few_words(streams):
    """Waiting for the fill first works only while everything fits on the chip."""
    configuration, code = streams
    start = [op for op in code if getattr(op, "address", None) not in (FILL, DRAIN) and not isinstance(op, txn.Sync)]
    control = txn.MaskWrite(register_address(HOST, "mm2s_control"), 0xF00, 0x1F00)
    fill = [control, txn.Write(FILL, QUEUE.word(token=1, bd=1)), txn.Sync(0, 0, 1, 0)]
    drain = [txn.Write(DRAIN, QUEUE.word(token=1, bd=0)), txn.Sync(0, 0, 0, 0)]

    def sending(words):
        return [*with_fields(with_fields(start, HOST, 1, length=words), HOST, 0, length=32), *fill, *drain]

    assert replay(configuration, sending(36))[:32].tolist() == list(range(32))
    with pytest.raises(iron.Hang, match="sent 32 of 48 words"):
        replay(configuration, sending(48))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda code: [txn.Write(register_address(LINK, "mm2s_queue"), 2)] * 5,
            "queue is full with 4 that cannot finish",
        ),
        (lambda code: with_fields(code, HOST, 1, length=161), "reaches byte 644 of argument 0, which has 640"),
        (lambda code: with_fields(code, HOST, 1, valid=0), "descriptor 1, which is not valid"),
        (lambda code: [op for op in code if not isinstance(op, txn.AddressPatch)], "in no host buffer"),
        (lambda code: [op for op in code if not isinstance(op, txn.MaskWrite)], "token was lost"),
        (lambda code: [*code, code[-1]], "no task asks for a token"),
        (lambda code: [txn.Write(3 << 25, 0)], "no tile .3, 0."),
        (lambda code: [txn.Write(register_address(LINK, "mm2s_queue", 1), 2)], "outside its 24..47"),
        (lambda code: [txn.Write(register_address(LINK, "lock", 0), 63), *code], "would count to 64"),
    ],
)
@pytest.mark.filterwarnings("ignore::iron.sim.RaceWarning")
def test_faults_that_hardware_would_not_report(streams, change, message):
    with pytest.raises(iron.SimulationError, match=message):
        replay(streams[0], change(streams[1]))


def in_five_pushes(code):
    """The fill as five tasks of two objects each, pushed with no wait in between."""
    *start, wait = with_fields(code, HOST, 1, length=32, iteration_wrap=5, iteration_step=32)
    return [*start, *[txn.Write(FILL, 1)] * 4, wait]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (in_five_pushes, "queue is full with 4"),
        (lambda code: [*code[:-1], code[0], code[-1]], "descriptor 0 of tile .0, 0. is rewritten while"),
        (lambda code: code[:-1], "without waiting for shim .0, 0. S2MM 0"),
    ],
)
def test_a_race_is_an_error_in_our_own_code_and_a_warning_in_that_of_others(streams, change, message):
    configuration, code = streams[0], change(streams[1])
    machine = iron.sim.Machine(txn.encode(DEVICE, configuration))
    with pytest.raises(iron.SimulationError, match=message):
        machine.launch(txn.encode(DEVICE, code), HostMemory([np.zeros(160, I32), np.zeros(160, I32)]))
    with pytest.warns(iron.sim.RaceWarning, match=message):
        assert replay(configuration, code).tolist() == list(range(160))


def test_a_reset_empties_the_queue(streams):
    configuration, code = streams
    control = register_address(LINK, "mm2s_control")
    pulse = [txn.Write(control, CHANNEL_CONTROL.word(reset=1)), txn.Write(control, 0)]
    with pytest.raises(iron.Hang):
        replay(configuration, [*pulse, *code])
    again = txn.Write(register_address(LINK, "mm2s_queue"), QUEUE.word(bd=2))
    assert replay(configuration, [*pulse, again, *code]).tolist() == list(range(160))


def test_npu1_takes_a_missing_west_neighbour_for_the_tile_itself(streams):
    configuration, code = streams
    without_base = list(with_fields(configuration, LINK, 0, address=0))
    assert without_base != configuration and replay(without_base, code).tolist() == list(range(160))
    npu2 = [txn.encode(DEVICES["npu2_1col"], ops) for ops in (without_base, code)]
    with pytest.raises(iron.SimulationError, match="cannot reach the memory"):
        iron.sim.replay(*npu2, [np.zeros(160, I32), np.zeros(160, I32)])


def test_compression_is_refused_where_it_would_take_effect(streams):
    configuration, code = streams
    asked = list(with_fields(configuration, LINK, 2, compress=1))
    switched_on = [txn.Write(register_address(LINK, "mm2s_control"), CHANNEL_CONTROL.word(compress=1)), *code]
    assert replay(asked, code).tolist() == replay(configuration, switched_on).tolist() == list(range(160))
    with pytest.raises(iron.SimulationError, match="MM2S 0 has compression on for descriptor 2"):
        replay(asked, switched_on)


def test_dmas_that_go_round_for_ever_are_a_hang(streams):
    configuration, code = streams
    for bd in range(4):
        configuration = with_fields(configuration, LINK, bd, acquire=0, release_value=0)
    loop = [txn.Write(register_address(LINK, "master", n), 0x8000_0000 * (n == 0)) for n in range(17)]
    with pytest.raises(iron.Hang):
        replay([*configuration, *loop], code)


def test_bad_arguments_to_replay(streams):
    configuration, code = (txn.encode(DEVICE, ops) for ops in streams)
    with pytest.raises(iron.LaunchError, match="control code cannot be read: cut off"):
        iron.sim.replay(configuration, code[:-5], [])
    with pytest.raises(iron.LaunchError, match="argument 1, but got 1 buffers"):
        iron.sim.replay(configuration, code, [np.zeros(160, I32)])
    out = np.zeros((16, 10), I32).T
    iron.sim.replay(configuration, code, [np.arange(160, dtype=I32), out])
    assert out.ravel().tolist() == list(range(160))


def test_taped_launches_equal_simulated_ones():
    """Three objects through rings of two and five: the array's state comes round only after ten launches."""
    with Design("rotating") as design:
        xs, ys = ObjectFifo("xs", (4,), I32, depth=2), ObjectFifo("ys", (4,), I32, depth=5)

        @core
        def running_total():
            total = iron.local((4,), I32, persistent=True)
            for _ in iron.range(3):
                with xs.consume() as x, ys.produce() as y:
                    total += x
                    y[:] = total

        host(design, {xs: 3}, {ys: 3})
    values = np.random.default_rng(0).integers(0, 99, (25, 3, 4), I32)
    session = iron.compile(design).load()
    outputs = [session.run(xs=launch)["ys"] for launch in values]
    np.testing.assert_array_equal(np.concatenate(outputs), values.reshape(-1, 4).cumsum(0))
    assert session._array.backend._tapes
