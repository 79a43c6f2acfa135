"""Schedule loops whose registers are fixed, and compare the schedules with those of Peano's post-pipeliner.

    python benchmarks/pipelining.py CASES.json [--json]

The loops and all timings come from the file. Its recorded results are read only to print the comparison.
"""

import argparse
import json
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent))

from iron.codegen.machine.dependences import MemoryUse, Operation, Place, RegisterUse, choice
from iron.codegen.machine.scheduling.kernels import find_kernel
from iron.codegen.machine.scheduling.modulo import Body
from iron.codegen.machine.scheduling.pipelining import LoopBlocks, Schedule, join

Json = Mapping[str, Any]
SETUP_DISTANCE = 7
"""Peano's rule, which its recorded schedules follow. The compiler keeps a longer distance."""


def operation(spec: Json, machine: Json) -> Operation:
    """With alternative opcodes, it has the operand timings of them all."""
    opcode = machine["opcodes"][spec["op"]]
    forms = [machine["opcodes"][name] for name in opcode.get("alternatives", [spec["op"]])]
    file = "".join(c for c in spec["defs"][0] if not c.isdigit()) if spec["defs"] else "other"
    memory = spec.get("mem", {"object": "any", "banks": "abcd"})

    def units(form: Json) -> list[tuple[str, int]]:
        held = []
        for name, cycle in form["resources"]:
            ports = machine["port_sets"].get(name)
            held += [(unit, cycle) for unit in (ports.get(file, ports["other"]) if ports else [name])]
        return held + [(f"bank {bank}", form["memory_cycle"]) for bank in memory["banks"] if "memory" in form]

    def accesses(kind: str) -> tuple[RegisterUse, ...]:
        registers = spec[f"{kind}s"]
        found = (
            RegisterUse(part, cycle, bypass)
            for form in forms
            for register, cycle, bypass in zip(
                registers, form[f"{kind}_cycles"], form.get(f"{kind}_bypass", [None] * len(registers)), strict=True
            )
            for part in machine["register_parts"].get(register, [register])
        )
        return tuple(dict.fromkeys(found))

    cycles = [form["memory_cycle"] for form in forms if "memory" in form]
    return Operation(
        tuple(choice(form["slot"], units(form)) for form in forms),
        accesses("def"),
        accesses("use"),
        MemoryUse(memory["object"], forms[0]["memory"] == "store", min(cycles), max(cycles)) if cycles else None,
        forms[0].get("delay_slots", 0),
    )


def loop_of(case: Json, machine: Json) -> LoopBlocks:
    preheader, body, exit = ([operation(op, machine) for op in case[part]] for part in ("preheader", "body", "exit"))
    return LoopBlocks(preheader, body, exit, max(1, case["min_trip_count"]), SETUP_DISTANCE, case["zol_rule"])


def pipeline(loop: LoopBlocks, interleave: bool = True) -> Schedule:
    """The two calls that the compiler makes for a loop. Its registers are fixed, so it has no values to rename."""
    kernel, _ = find_kernel(Body(loop.body), loop.least_trips)
    return join(loop, kernel, interleave)


def result(loop: LoopBlocks, schedule: Schedule) -> Json:
    def placement(ops: Sequence[Operation], places: Sequence[Place]) -> list[tuple[int, str]]:
        return [(at.cycle, op.choices[at.choice].slot) for op, at in zip(ops, places, strict=True)]

    entry = schedule.entry
    return {
        "ii": entry.ii,
        "stages": entry.stages,
        "entry_cycles": entry.cycles,
        "epilogue_cycles": entry.epilogue_cycles,
        "exit_cycles": schedule.exit_cycles,
        "placement": {
            "preheader": placement(loop.preheader, entry.preheader),
            "body": placement(loop.body, entry.body),
            "exit": placement(loop.exit, schedule.exit),
        },
    }


def compare(cases: Sequence[Json], loops: Mapping[str, LoopBlocks]) -> None:
    keys = ("ii", "stages", "entry_cycles", "epilogue_cycles", "exit_cycles")
    print("Static bundle counts: ours / Peano's best.\n")
    print("| Loop | Bound | II | Stages | Entry | Epilogue | Exit | Entry, not interleaved | CPU seconds |")
    print("|---" * 9 + "|")
    for case in cases:
        loop, start = loops[case["id"]], time.process_time()
        ours = result(loop, pipeline(loop))
        seconds = time.process_time() - start
        theirs = case.get("peano_later") or case.get("peano", {})
        pairs = " | ".join(f"{ours[key]} / {theirs.get(key, '-')}" for key in keys)
        apart = pipeline(loop, interleave=False).entry.cycles
        print(f"| {case['id']} | {Body(loop.body).bound().ii} | {pairs} | {apart} | {seconds:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--json", action="store_true", help="print the schedules instead of the comparison")
    arguments = parser.parse_args()
    try:
        machine = json.loads(arguments.cases.read_bytes())
        loops = {case["id"]: loop_of(case, machine) for case in machine["cases"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read loops from {arguments.cases}: {error!r}")
    if arguments.json:
        print(json.dumps({name: result(loop, pipeline(loop)) for name, loop in loops.items()}))
    else:
        compare(machine["cases"], loops)


if __name__ == "__main__":
    main()
