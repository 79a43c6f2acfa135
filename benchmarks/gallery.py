"""Every gallery design, at its usual size and at ten times that, through the API and the command line."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import peer
from benchmarks.measure import ms, output_of, print_table, process_seconds
from benchmarks.stages import PASSES

Record = dict[str, Any]
_STAGES = ("import iron", "import compiler", "trace", *PASSES, "emit")
_LAUNCHES = ("load", "first launch", "new size", "new offset", "later launch")


def measure(script: Path, times: int) -> Record:
    record: Record = json.loads(output_of([sys.executable, "-m", "benchmarks.stages", script, str(times)]))
    defines = [f"-D{name}={value}" for name, value in record["defines"].items()]
    parameters = [f"-P{name}={value}" for name, value in record["parameters"].items()]
    iron = [sys.executable, "-m", "iron"]
    with tempfile.TemporaryDirectory() as folder:
        record["iron build"] = process_seconds([*iron, "build", script, *defines, "-o", folder], runs=2)
        record["iron run"] = process_seconds([*iron, "run", script, *defines, *parameters], runs=1)
        logical = record.pop("logical mlir")
        record["peer"] = peer.lowering_seconds(logical, Path(folder), runs=1) if peer.has_aiecc() else None
    return record | {"name": script.stem + (f" x{times}" if times > 1 else "")}


def print_launches(records: Sequence[Record]) -> None:
    print_table(
        "On the simulator, as multiples of NumPy's loop",
        ["Design", "NumPy, ms", *_LAUNCHES],
        (
            [r["name"], ms(r["numpy"]), *(f"{r[key] / r['numpy']:.1f}" if key in r else "-" for key in _LAUNCHES)]
            for r in records
        ),
    )


def report(scripts: Sequence[Path]) -> None:
    pairs = [(measure(script, 1), measure(script, 10)) for script in scripts]
    records = [record for pair in pairs for record in pair if record is pair[0] or record["defines"]]
    print_table(
        "Stages in one process, ms",
        ["Design", *_STAGES, "peak MiB"],
        ([r["name"], *(ms(r.get(stage, 0)) for stage in _STAGES), f"{r['peak MiB']:.0f}"] for r in records),
    )
    print_table(
        "Totals, ms. aiecc lowers the design's logical MLIR, as a whole process and without compiling cores",
        ["Design", "build in process", "iron build", "iron run", "aiecc", "bytes"],
        (
            [
                r["name"],
                *(ms(r[key]) if r[key] else "-" for key in ("build", "iron build", "iron run", "peer")),
                r["bytes"],
            ]
            for r in records
        ),
    )
    print_launches(records)
    growing = ("bytes", "build", "first launch", "later launch", "peak MiB")
    print_table(
        "Ten times the size, as a multiple of the usual",
        ["Design", *growing],
        ([a["name"], *(f"{b[key] / a[key]:.1f}" for key in growing)] for a, b in pairs if b["defines"]),
    )
