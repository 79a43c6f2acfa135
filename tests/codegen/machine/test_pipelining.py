"""The loop scheduler, against Peano's recorded loops and a checker that knows only the case file's rules."""

import copy
import json
import os
import random
import runpy
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest
from peer import CASES, needs_cases

pytestmark = needs_cases
MACHINE = json.loads((CASES / "pipelining.json").read_text()) if CASES.is_dir() else {"cases": []}
SCRIPT = Path(__file__).parents[3] / "benchmarks" / "pipelining.py"
loop_of, pipeline, result = map(runpy.run_path(str(SCRIPT)).get, ("loop_of", "pipeline", "result"))
each_case = pytest.mark.parametrize("case", MACHINE["cases"], ids=lambda case: case["id"])


def form_of(op, slot):
    opcodes = MACHINE["opcodes"]
    return next(opcodes[n] for n in opcodes[op["op"]].get("alternatives", [op["op"]]) if opcodes[n]["slot"] == slot)


def operands(op, form, kind):
    bypasses = form.get(f"{kind}_bypass", [None] * 9)
    for name, cycle, bypass in zip(op[f"{kind}s"], form[f"{kind}_cycles"], bypasses, strict=False):
        yield set(MACHINE["register_parts"].get(name, [name])), cycle, bypass


def units(op, form):
    yield from ((slot, 1) for slot in (("alu", "mv") if form["slot"] == "lng" else (form["slot"],)))
    for unit, cycle in form["resources"]:
        ports = MACHINE["port_sets"].get(unit)
        for port in ports.get(op["defs"][0].rstrip("0123456789"), ports["other"]) if ports else [unit]:
            yield port, cycle
    if "mem" in op:
        yield from ((bank, form["memory_cycle"]) for bank in op["mem"]["banks"])


def check(case, got, trips):
    """Lays out the whole executed trace, and tests every pair of operations in it."""
    ii, stages, entry, places = got["ii"], got["stages"], got["entry_cycles"], got["placement"]
    after = entry + (trips - stages + 1) * ii
    starts = [("preheader", 0), *(("body", entry + (i - stages + 1) * ii) for i in range(trips)), ("exit", after)]
    trace = [
        (start + cycle, op, form_of(op, slot))
        for part, start in starts
        for op, (cycle, slot) in zip(case[part], places[part], strict=True)
    ]
    assert 1 <= stages <= case["min_trip_count"]
    assert all(0 <= cycle < after + got["exit_cycles"] for cycle, _, _ in trace)
    assert all(cycle < entry for cycle, _ in places["preheader"])
    assert all(0 <= cycle < stages * ii for cycle, _ in places["body"])
    assert got["epilogue_cycles"] == max(0, max(cycle for cycle, _ in places["body"]) + 1 - ii)
    held = [(unit, cycle + offset) for cycle, op, form in trace for unit, offset in units(op, form)]
    assert len(held) == len(set(held))
    for cycle, op, form in trace:
        if {"lc", "ls", "le"} & set(op["defs"]):
            assert cycle + 7 <= entry - 1 + (ii if case["zol_rule"] == "loop_end" else 0)
        if "delay_slots" in form:
            assert after <= cycle == after + got["exit_cycles"] - 1 - form["delay_slots"]
    facts = [(c, op, f, list(operands(op, f, "def")), list(operands(op, f, "use"))) for c, op, f in trace]
    for (t1, op1, f1, defs1, uses1), (t2, op2, f2, defs2, uses2) in combinations(facts, 2):
        if t2 - t1 > 12:
            continue
        least = [w - r + 1 - (b is not None and b == c) for x, w, b in defs1 for y, r, c in uses2 if x & y]
        least += [r - w + (b is not None and b == c) for x, r, b in uses1 for y, w, c in defs2 if x & y]
        least += [w1 - w2 + 1 for x, w1, _ in defs1 for y, w2, _ in defs2 if x & y]
        if "store" in (f1.get("memory"), f2.get("memory")) and "mem" in op1 and "mem" in op2:
            least += [f1["memory_cycle"] - f2["memory_cycle"] + 1] * (op1["mem"]["object"] == op2["mem"]["object"])
        assert all(t2 - t1 >= distance for distance in least), (op1, op2)


@pytest.fixture(scope="module")
def schedules(tmp_path_factory):
    """From the script, given a file without the recorded results."""
    kept = ("id", "min_trip_count", "zol_rule", "preheader", "body", "exit")
    path = tmp_path_factory.mktemp("cases") / "blind.json"
    path.write_text(json.dumps(MACHINE | {"cases": [{key: case[key] for key in kept} for case in MACHINE["cases"]]}))
    return json.loads(subprocess.run([sys.executable, SCRIPT, path, "--json"], capture_output=True, check=True).stdout)


@each_case
def test_the_checker_accepts_peano_and_refuses_a_moved_operation(case):
    check(case, case["peano"], case["min_trip_count"])
    broken = copy.deepcopy(case["peano"])
    broken["placement"]["body"][-1][0] = 0
    with pytest.raises(AssertionError):
        check(case, broken, case["min_trip_count"])


@each_case
def test_schedules_are_legal_and_no_worse_than_peano(case, schedules):
    ours = schedules[case["id"]]
    for trips in (case["min_trip_count"], case["min_trip_count"] + 1):
        check(case, ours, trips)
    for theirs in (case["peano"], case.get("peano_later", case["peano"])):
        assert (ours["ii"], ours["entry_cycles"]) <= (theirs["ii"], theirs["entry_cycles"])
    assert ours["ii"] <= case.get("best_known", ours)["ii"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("IRON_SWEEP", 25))))
def test_altered_loops_stay_legal_down_to_one_trip(seed):
    rng = random.Random(seed)
    first, second = rng.choice(MACHINE["cases"]), rng.choice(MACHINE["cases"])
    body = [op for op in first["body"] + second["body"] if rng.random() < 0.7][:14] or first["body"]
    case = first | {
        "preheader": rng.sample(second["body"], 2) + first["preheader"][-8:],
        "body": body,
        "exit": rng.sample(second["body"], 2) + first["exit"][-6:],
        "min_trip_count": rng.choice([1, 2, 3, 8]),
        "zol_rule": rng.choice(["loop_start", "loop_end"]),
    }
    loop = loop_of(case, MACHINE)
    merged, apart = (result(loop, pipeline(loop, interleave)) for interleave in (True, False))
    for extra in range(3):
        check(case, merged, case["min_trip_count"] + extra)
        check(case, apart, case["min_trip_count"] + extra)
    assert merged["entry_cycles"] <= apart["entry_cycles"]


def test_a_file_that_holds_no_loops_gets_one_error(tmp_path):
    (tmp_path / "bad.json").write_text("{}")
    done = subprocess.run([sys.executable, SCRIPT, tmp_path / "bad.json"], capture_output=True, text=True)
    assert done.returncode == 2 and "cannot read loops from" in done.stderr and "Traceback" not in done.stderr


def test_a_free_choice_of_load_slots_does_not_mislead_the_search():
    """Without bank conflicts the loop is only easier, but which slot each load takes begins to matter."""
    case = copy.deepcopy(next(case for case in MACHINE["cases"] if case["id"] == "gemm_bf16"))
    for op in (op for op in case["body"] if "mem" in op):
        op["mem"]["banks"] = ""
    loop = loop_of(case, MACHINE)
    ours = result(loop, pipeline(loop))
    check(case, ours, case["min_trip_count"])
    assert ours["ii"] == 16
