"""Whole cores as machine code, on the instruction simulator, against the definition of the core program.

`check` also holds the bytes of every program to the rules from silicon.
"""

import os
from contextlib import suppress

import numpy as np
import pytest
from assembling import RETURN, assemble, instruction
from containers import needs_binaries
from core_programs import (
    BUFFERS,
    FAST,
    NEIGHBOUR,
    OWN,
    STYLES,
    SYMBOLS,
    Writer,
    check,
    random_program,
)
from evidence import real_programs
from silicon_rules import LEAST, Program

from iron.codegen.machine import cycles
from iron.codegen.machine.core import Style, compile_core
from iron.codegen.vector import evaluate
from iron.device.isa import Instruction, instruction_set
from iron.ir import program as ir
from iron.ir.affine import Affine
from iron.ir.dtypes import INT32, INT64
from iron.sim.vliw.core import VliwCore

SEEDS = int(os.environ.get("IRON_CORE_SEEDS", "12"))


@pytest.fixture
def decisions(monkeypatch):
    """The trips of each loop and the outcome of each branch, in the order in which the definition meets them."""
    made = []

    class Recording(evaluate._Frame):
        def block(self, body):
            for step in body:
                if isinstance(step, ir.If):
                    made.append(int(self.get(step.condition) != 0))
                elif isinstance(step, ir.Loop):
                    made.append(self.get(step.trips))
                super().block([step])

    monkeypatch.setattr(evaluate, "_Frame", Recording)
    return made


def issued(code, decisions):
    """The bundles up to the first stop, by the timelines alone."""
    decisions, total = iter(decisions), 0

    def follow(timeline):
        nonlocal total
        for step in timeline:
            match step:
                case cycles.StraightLine():
                    total += step.cycles
                case cycles.Called():
                    follow(code.routines[step.function].timeline)
                case cycles.BlockingOperation(action="halt"):
                    raise StopIteration
                case cycles.Repeated(trips="forever"):
                    follow(step.body)
                case cycles.Repeated() | cycles.Conditional():
                    for _ in range(next(decisions) - getattr(step, "overlapped", 0)):
                        follow(step.body)

    with suppress(StopIteration):
        follow(code.routines["main"].timeline)
    return total + 1


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_programs_and_their_cycles(seed, generation, decisions):
    code, core = check(random_program(seed), generation, STYLES[seed % len(STYLES)])
    assert core.issued == issued(code, decisions)


def test_a_register_that_is_dead_after_a_loop_keeps_its_place_for_later_values(generation):
    """In this program, a loop's last value is never read, and shares a register with one that must outlast calls."""
    check(random_program(22), generation)


def rotating_forever():
    """Adds up one of three buffers in turn, with the locks of a FIFO."""
    main = Writer()
    first, index, counter, total = main.op("constant", 0), main.value(), main.value(), main.value()
    with main.nested() as body:
        main.body.append(ir.LockOperation("acquire", "lock0", 1, source=7))
        main.point(0, *BUFFERS[:3], index=index)
        main.point(1, BUFFERS[3])
        with main.nested() as inner:
            following = main.op("add", total, main.load(0, Affine.of(counter.name) * 4))
            main.store(following, 1, Affine.of(counter.name), size=1)
        main.body.append(ir.Loop(counter, 32, (ir.Carry(total, index, following, main.value()),), tuple(inner)))
        main.body.append(ir.LockOperation("release", "lock1", 1, source=8))
        turned = main.op("choose", main.op("is_equal", index, 2), 0, main.op("add", index, 1))
    main.body.append(ir.Forever((ir.Carry(index, first, turned, main.value()),), tuple(body)))
    return ir.CoreProgram(main.function(), {})


@pytest.mark.parametrize("style", STYLES)
def test_a_resident_core_waits_at_a_lock_that_it_can_name(style, generation):
    code, core = check(rotating_forever(), generation, style, most_events=10)
    assert code.source_at(core.pc) == 7
    assert bool(Program(generation.architecture, code.link(SYMBOLS)).loops) == style.hardware_loops


def test_compact_code_is_no_larger_and_loops_overlap_without_the_hardware(generation):
    fast, compact, branching = (
        compile_core(rotating_forever(), generation, style)
        for style in (FAST, Style(compact=True), Style(hardware_loops=False))
    )
    assert compact.size <= fast.size
    assert [code.routines["main"].loops[0].stages > 1 for code in (fast, compact, branching)] == [True, False, True]


def test_a_frame_beyond_the_reach_of_an_offset(generation):
    """On AIE2P an offset from sp reaches 512 words. All these values are live at once."""
    callee = Writer()
    words = [callee.op("add", callee.load(0, 0), n) for n in range(560 if generation.name == "npu2" else 40)]
    vectors = [callee.op("splat", word, lanes=16) for word in words[:20]]
    for n, word in enumerate(reversed(words)):
        callee.store(word, 0, 4 * (n % 16))
    for vector in vectors:
        callee.store(callee.op("add", callee.load(0, 64, 64), vector, lanes=16), 0, 64, 64)
    main = Writer()
    main.point(0, BUFFERS[0])
    main.body.append(ir.Call((), "callee", (ir.Address(0, Affine()),), ()))
    program = ir.CoreProgram(main.function(), {"callee": callee.function(1)})
    code, _ = check(program, generation)
    assert code.stack == code.routines["callee"].frame > 4 * (len(words) - 32)


def test_a_loop_with_more_pointers_than_registers(generation):
    main, counter = Writer(), ir.Value("counter", INT32, 1)
    for number, buffer in enumerate(BUFFERS):
        main.point(number, buffer)
    with main.nested() as body:
        offset, total = Affine.of(counter.name) * 4, counter
        for number in range(1, len(BUFFERS)):
            total = main.op("xor", total, main.load(number, offset))
        main.store(total, 0, offset)
    main.body.append(ir.Loop(counter, 9, (), tuple(body)))
    check(ir.CoreProgram(main.function(), {}), generation)


def test_a_very_long_body_is_scheduled_without_overlap(generation):
    main, counter = Writer(), ir.Value("counter", INT32, 1)
    main.point(0, BUFFERS[0])
    with main.nested() as body:
        value = counter
        for n in range(220):
            value = main.op("multiply", main.op("add", value, n % 60 + 1), value)
        main.store(value, 0, Affine.of(counter.name) * 4)
    main.body.append(ir.Loop(counter, 3, (), tuple(body)))
    code, _ = check(ir.CoreProgram(main.function(), {}), generation)
    (loop,) = code.routines["main"].loops
    assert loop.stages == 1 and "not overlapped" in loop.limit


def test_a_cpp_function_gets_its_arguments_as_peano_passes_them(generation):
    main = Writer()
    for number in range(7):
        main.point(number, BUFFERS[number])
    words = [ir.TypedScalar((10 + n,), INT32) for n in range(7)]
    arguments = (*range(7), *words, ir.TypedScalar((21, 22), INT64), ir.TypedScalar((23,), INT32))
    main.body.append(ir.ExternalCall("kernel", arguments, source=3))
    code = compile_core(ir.CoreProgram(main.function(), {}), generation, FAST)
    linked = code.link(SYMBOLS | {"kernel": code.size}) + assemble(["done", *RETURN], generation.architecture)
    core, stack = VliwCore(instruction_set(generation.architecture), linked), np.zeros(code.stack, np.uint8)
    core.attach(OWN, stack)
    core.finish()
    assert [core[f"p{n}"] for n in range(6)] == [NEIGHBOUR + 256 * n for n in range(6)]
    assert [core[f"r{n}"] for n in range(8)] == [*range(10, 17), 23]
    assert core["sp"] == OWN + code.stack
    assert stack.view(np.int32)[-3:].tolist() == [21, 22, SYMBOLS[BUFFERS[6]]]
    assert "jl #kernel" in code.assembly(SYMBOLS)


def test_a_symbol_that_does_not_fit_is_refused(generation):
    with pytest.raises(ValueError, match="64 does not fit the 6 bits for the lock 'lock0'"):
        compile_core(rotating_forever(), generation, FAST).link(SYMBOLS | {"lock0": 64})


def test_the_listing_assembles_to_the_linked_bytes(generation):
    code, architecture = compile_core(random_program(3), generation, FAST), generation.architecture
    isa, lines = instruction_set(architecture), code.assembly(SYMBOLS).splitlines()
    fillers = {opcode.mnemonic: Instruction(opcode) for opcode in isa.fillers.values()}
    labels = dict.fromkeys((line[:-1] for line in lines if line.endswith(":")), 1 << 19)
    for _ in range(2):  # The first pass finds the labels.
        assembled = b""
        for line in lines:
            if line.endswith(":"):
                labels[line[:-1]] = len(assembled)
                continue
            bundle = []
            for text in line.strip().split("; "):
                head, _, immediate = text.rpartition("#")
                text = f"{head}#{labels[immediate]}" if immediate in labels else text
                bundle += [] if text == "nop" else [fillers.get(text) or instruction(architecture, text)]
            assembled += isa.encode(bundle)
    assert assembled == code.link(SYMBOLS)


@needs_binaries
def test_peanos_programs_pass_the_same_measurements(generation):
    programs = [Program(generation.architecture, code) for code in real_programs(generation.architecture, chess=False)]
    # In an object file, which has not been linked, the first bundle is not the start-up call.
    programs = [program for program in programs if 0 in program.branches and program.returns]
    assert programs
    distances = [program.distances() for program in programs[:: 1 + len(programs) // 8]]
    assert not [fault for program in programs for fault in program.misshapen()]
    for kind in ("set-up bundles", "set-up bytes"):
        assert min(each.get(kind, 1 << 20) for each in distances) >= LEAST[generation.architecture][kind]


def test_the_measurements_notice_broken_rules():
    setup = ["add.nc lc, r0, #0", "movxm ls, #48", "movxm le, #64", "", "st.s8 r0, [p0, #0]"]
    program = Program("aie2", assemble([*setup, "jnz r0, #8", "acq #1, r0", "", "rel #1, r0", "", "", ""]))
    assert program.distances() == {"set-up bundles": 2, "set-up bytes": 32, "store to lock": -4, "lock to lock": 2}
    assert len(program.misshapen()) == 1 and len(program.risks()) == 3
