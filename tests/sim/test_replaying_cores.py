"""Hand-written cores in the array: locks, neighbours, cascades and streams; and what `replay` and its command say."""

import struct

import numpy as np
import pytest
from assembling import assemble, gap
from hardware_designs import many_arguments

import iron
from iron.cli import main
from iron.device import registers, switch
from iron.device.descriptor import Descriptor
from iron.device.registers import PROGRAM_MEMORY, address_of, register_address
from iron.device.switch import Port
from iron.device.tiles import DEVICES, NPU1, Coord
from iron.formats import cdo, image, pdi, txn
from iron.sim.host_memory import POISON, HostMemory
from iron.sim.image_machine import ImageMachine

DEVICE = DEVICES["npu1_2col"]
SHIM, MEMORY, LOWER, UPPER = (Coord(0, row) for row in range(4))
OWN, SOUTH = 0x70000, 0x40000


def loading(programs):
    ops = []
    for tile, lines in programs.items():
        code = assemble(lines)
        ops.append(txn.BlockWrite(address_of(tile, PROGRAM_MEMORY), struct.unpack(f"<{len(code) // 4}I", code)))
    return [*ops, *(txn.Write(register_address(tile, "core_control"), 1) for tile in programs)]


def is_done(tile):
    return txn.MaskPoll(address_of(tile, 0x32004), 1 << 20, 1 << 20)


def launched(programs, control, configuration=(), **options):
    loaded = image.read(txn.encode(DEVICE, [*configuration, *loading(programs)]))
    machine = ImageMachine(loaded, NPU1, **options)
    machine.launch(txn.encode(DEVICE, control), HostMemory())
    return machine


def word_at(machine, tile, address):
    return machine.array.peek(address_of(tile, address))


def acquire(lock, value=-1):
    return [f"movx r7, #{value}", f"acq #{lock}, r7", *gap(4)]


def release(lock):
    return [*gap(4), "movx r7, #1", f"rel #{lock}, r7", *gap(4)]


def load(address):
    return [f"movxm p0, #{address}", "lda r0, [p0, #0]", *gap(7)]


def store(address):
    return [f"movxm p0, #{address}", "st r0, [p0, #0]"]


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_a_core_waits_for_its_neighbour_and_the_wait_is_not_counted(seed):
    lower = [*gap(200), "movx r0, #21", *store(OWN + 64), *release(48 + 3), "done"]
    upper = [*acquire(3), *load(SOUTH + 64), "add r0, r0, r0", *store(OWN), "done"]
    machine = launched({UPPER: upper, LOWER: lower}, [is_done(UPPER)], seed=seed, strict=True)
    assert word_at(machine, UPPER, 0) == 42
    assert machine.cycles == {LOWER: len(lower), UPPER: len(upper)}


def test_acquiring_a_value_leaves_it():
    lines = [*acquire(48, 1), *acquire(48, 1), "done"]
    machine = launched({LOWER: lines}, [txn.Write(register_address(LOWER, "lock"), 1), is_done(LOWER)])
    assert machine.array.lock(LOWER, 0).value == 1


def test_a_core_in_a_cascade_can_get_and_put_in_every_cycle():
    top = Coord(0, 4)
    source = [line for n in range(9) for line in (f"movx r0, #{n}", "vbcst.32 x0, r0", "", "vmov MCD, x0")]
    passing = [*["vmov x0, SCD"] * 7, *["vmov x0, SCD; vmov MCD, x0"] * 2, *["vmov MCD, x0"] * 7]
    sink = [f"movxm p0, #{OWN}", *["vmov x0, SCD", *gap(7), "vst wl0, [p0], #32"] * 9]
    programs = {top: [*source, "done"], UPPER: [*passing, "done"], LOWER: [*sink, "done"]}
    machine = launched(programs, [is_done(LOWER)], strict=True)
    assert [word_at(machine, LOWER, 32 * n) for n in range(9)] == list(range(9))


def connect(tile, slave, master):
    source, sink = switch.SLAVES[tile.kind].index(slave), switch.MASTERS[tile.kind].index(master)
    return [
        txn.Write(register_address(tile, "slave", source), registers.SLAVE.word(enable=1)),
        txn.Write(register_address(tile, "master", sink), registers.CIRCUIT_MASTER.word(enable=1, slave=source)),
    ]


CORE, NORTH, SOUTH_PORT = Port("Core", 0), Port("North", 0), Port("South", 0)


def test_a_stream_from_core_to_core_says_where_a_packet_ends():
    route = [*connect(LOWER, CORE, NORTH), *connect(UPPER, SOUTH_PORT, CORE)]
    lower = [*["mov ms, r0; add r0, r0, #1"] * 19, "mov.tlast ms, r0", "done"]
    get = ["mov r0, SS", *gap(8), "st r0, [p0], #4", "mov r1, srss0", "st r1, [p0], #4"]
    machine = launched({LOWER: lower, UPPER: [f"movxm p0, #{OWN}", *get * 20, "done"]}, [is_done(UPPER)], route)
    assert [word_at(machine, UPPER, 8 * n) for n in range(20)] == list(range(20))
    assert [word_at(machine, UPPER, 8 * n + 4) & 1 for n in range(20)] == [0] * 19 + [1]


def test_a_word_that_was_never_written_is_a_fault_in_our_own_code():
    with pytest.raises(iron.SimulationError, match=r"tile \(0, 2\), at 0x10, .* 0x70040, which was never written"):
        launched({LOWER: [*load(OWN + 64), "done"]}, [is_done(LOWER)], strict=True)
    same_bits = [f"movxm r0, #{POISON}", *store(OWN + 64), *load(OWN + 64), *load(OWN), "done"]
    given = [txn.Write(address_of(LOWER, 0), POISON)]
    assert launched({LOWER: same_bits}, [is_done(LOWER)], given, strict=True).running[LOWER].core["r0"] == POISON


SPIN = ["j #0", *gap(6)]


def test_a_core_may_poll_memory_or_spin_for_ever():
    polls = [*load(OWN), "jz r0, #0", *gap(6), "done"]
    flag = address_of(LOWER, 0)
    machine = launched({LOWER: polls, UPPER: SPIN}, [txn.Write(flag, 1), is_done(LOWER)], [txn.Write(flag, 0)])
    machine.settle()
    assert machine.running[LOWER].core.is_done


def replay(programs, control, **options):
    return iron.sim.replay(pdi.encode(cdo.encode(loading(programs))), txn.encode(DEVICE, control), [], **options)


def test_an_image_that_never_finishes_is_stopped():
    with pytest.raises(iron.Hang, match=r"(?s)after 1,000,000 cycles.*\(0, 2\) is running.*most_cycles="):
        replay({LOWER: SPIN}, [is_done(LOWER)], most_cycles=1_000_000)


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (acquire(50), r"(?s)deadlock.*\(0, 2\) waits at 0x10 for lock 2 of core tile \(0, 2\), which is 0"),
        (["vmov x0, SCD", *gap(8)], r"waits at 0x0 for the cascade from tile \(0, 3\)"),
        (["", "vldb.compr.fill [p0]"], r"tile \(0, 2\), at 0x10, `vldb.compr.fill \[p0\]` is not modelled"),
        (acquire(16), "lock 16, of a neighbour that is not there"),
        (store(SOUTH) + gap(6), "4 bytes at 0x40000, where there is no memory"),
        ([""], "past the end of its program"),
    ],
)
def test_what_goes_wrong_in_a_core_is_one_error(lines, complaint):
    with pytest.raises(iron.IronError, match=complaint):
        replay({LOWER: lines}, [is_done(LOWER)])


@pytest.fixture
def doubler(tmp_path):
    """An image whose core doubles 8 words on their way from the host and back, and its control code."""
    dma_in, dma_out = Port("South", 3), Port("South", 2)
    ops = [txn.Write(register_address(SHIM, "mux"), registers.MUX.word(south3=1))]
    ops += [txn.Write(register_address(SHIM, "demux"), registers.DEMUX.word(south2=1))]
    ops += connect(SHIM, dma_in, NORTH) + connect(MEMORY, SOUTH_PORT, NORTH) + connect(LOWER, SOUTH_PORT, CORE)
    ops += connect(LOWER, CORE, SOUTH_PORT) + connect(MEMORY, NORTH, SOUTH_PORT) + connect(SHIM, NORTH, dma_out)
    ops += loading({LOWER: [*["mov r0, SS", *gap(7), "add r0, r0, r0", "mov ms, r0"] * 8, "done"]})
    control = []
    for argument, queue in enumerate(("mm2s_queue", "s2mm_queue")):
        descriptor = register_address(SHIM, "bd", argument)
        control += [
            txn.BlockWrite(descriptor, (8, 0, 0, 0, 0, 0, 0, 1 << 25)),
            txn.AddressPatch(descriptor + 4, argument, 0),
        ]
        control.append(txn.Write(register_address(SHIM, queue), argument))
    (tmp_path / "an image.pdi").write_bytes(pdi.encode(cdo.encode(ops)))
    (tmp_path / "insts.bin").write_bytes(txn.encode(DEVICE, [*control, is_done(LOWER)]))
    np.save(tmp_path / "x.npy", np.arange(8, dtype=np.int32))
    return ["replay", str(tmp_path / "an image.pdi"), str(tmp_path / "insts.bin")]


def test_channels_that_go_round_for_ever_are_stopped_too(tmp_path, capsys):
    ops = [txn.Write(register_address(SHIM, "mux"), registers.MUX.word(south3=1))]
    ops += [txn.Write(register_address(SHIM, "demux"), registers.DEMUX.word(south2=1))]
    control = []
    for number, queue in enumerate(("mm2s_queue", "s2mm_queue")):
        descriptor = register_address(SHIM, "bd", number)
        endless = Descriptor(0, 64, next=number).encode(SHIM.kind, NPU1)
        control += [txn.BlockWrite(descriptor, tuple(endless)), txn.AddressPatch(descriptor + 4, 0, 0)]
        control.append(txn.Write(register_address(SHIM, queue), number))
    (tmp_path / "image").write_bytes(txn.encode(DEVICE, ops + connect(SHIM, Port("South", 3), Port("South", 2))))
    (tmp_path / "code").write_bytes(txn.encode(DEVICE, control))
    files = [str(tmp_path / name) for name in ("image", "code")]
    assert main(["replay", *files, "-b", "zeros:int32:64", "--most-cycles", "100000"]) == 1
    assert "has not finished after 100,000 words to and from the host" in capsys.readouterr().err


@pytest.mark.parametrize("devices", [("npu1", "npu2"), ("npu2_4col", "npu1"), ("npu2", "npu1")])
def test_control_code_for_the_other_device_is_one_error(devices):
    first, second = (iron.compile(many_arguments(device, 2)) for device in devices)
    words = f"the image is for {devices[0][:4]}, and the control code is for {devices[1]}"
    with pytest.raises(iron.LaunchError, match=words):
        iron.sim.replay(first.xclbin, second.control_code, first.arguments.pack())


@pytest.mark.filterwarnings("ignore::iron.sim.RaceWarning")
@pytest.mark.parametrize("as_text", [False, True])
def test_the_command_saves_what_changed(doubler, tmp_path, capsys, as_text):
    if as_text:
        words = np.fromfile(doubler[2], np.uint32)
        (tmp_path / "insts.bin").write_text("".join(f"{word:08X}\r\n" for word in words), "utf-8-sig")
    assert main([*doubler, "-b", str(tmp_path / "x.npy"), "-b", "zeros:int32:2x4", "-o", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == ["core (0, 2): 73 cycles"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["arg1.npy"]
    assert np.load(tmp_path / "out/arg1.npy").tolist() == [[0, 2, 4, 6], [8, 10, 12, 14]]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda command: command[:2], "this PDI image holds no control code"),
        (lambda command: [*command, "-b", "random:int32:8"], "uses argument 1, but got 1 buffers"),
        (
            lambda command: [*command, "-b", "random:bf16:4", "-b", "zeros:int8:32"],
            "byte 32 of argument 0, which has 8",
        ),
        (lambda command: [*command, "-b", "zeros:int33:8"], "'int33' is not an element type"),
        (lambda command: [*command, "-b", "zeros:int32:0"], "a buffer has from 1 to"),
        (lambda command: [*command, "-b", "absent.npy"], "absent.npy: No such file"),
        (lambda command: [command[0], __file__, command[2]], "the configuration cannot be read"),
    ],
)
def test_the_command_refuses_bad_input(doubler, capsys, change, complaint):
    assert main(change(doubler)) == 1
    assert complaint in capsys.readouterr().err
