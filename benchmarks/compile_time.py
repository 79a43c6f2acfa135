"""From a script to its xclbin as a whole process, with a cold cache and a warm one, in units of `import numpy`.

python -m benchmarks.compile_time [peer | gallery | NAME ...]
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.measure import ENVIRONMENT, ROOT, Command, ms, print_table, process_seconds
from benchmarks.peer import RECORDED_IMPORT_NUMPY, WORKLOADS, example

_BUILD = "import numpy as np, iron; program = iron.compile({}); program.xclbin, program.control_code"
_IMPORT_NUMPY = (sys.executable, "-c", "import numpy")
_RUNS = 5


def through_the_api(design: str) -> Command:
    return sys.executable, "-c", _BUILD.format(design)


def least_times(build: Command) -> tuple[float, float, float]:
    """Of `import numpy`, a cold build and a warm one. They take turns, so that other load meets them alike."""
    units, colds, warms = [], [], []
    for _ in range(_RUNS):
        with tempfile.TemporaryDirectory() as cache:
            ENVIRONMENT["IRON_CACHE"] = cache
            units.append(process_seconds(_IMPORT_NUMPY, runs=2))
            colds.append(process_seconds(build, runs=1))
            warms.append(process_seconds(build, runs=2))
    del ENVIRONMENT["IRON_CACHE"]
    return min(units), min(colds), min(warms)


def _beside_the_peer() -> Iterator[list[str]]:
    for workload in WORKLOADS:
        theirs, cells = workload.recorded_seconds / RECORDED_IMPORT_NUMPY, []
        with tempfile.TemporaryDirectory() as folder:
            command = sys.executable, "-m", "iron", "build", *workload.ours.split(), "-o", folder
            for build in (through_the_api(workload.design), command):
                unit, cold, warm = least_times(build)
                cells += [f"{theirs * unit / cold:.1f}x", f"{theirs * unit / warm:.1f}x"]
            nbytes = Path(folder, "insts.bin").stat().st_size
        size = f"{nbytes} / {workload.recorded_bytes} = {nbytes / workload.recorded_bytes:.2f}"
        yield [workload.name, f"{theirs:.1f}", *cells, size]


def _gallery(names: Sequence[str]) -> Iterator[list[str]]:
    for script in sorted(ROOT.glob("programming_examples/*.py")):
        # C++ is compiled by AMD's tools, whose time is not ours.
        if (not names or script.stem in names) and "ExternalKernel" not in script.read_text():
            unit, *times = least_times(through_the_api(example(script.stem)))
            yield [script.stem, *map(ms, times), *(f"{seconds / unit:.1f}" for seconds in times)]


def report(names: Sequence[str] = ()) -> None:
    if not names or "peer" in names:
        ways = [f"{way}, {cache}" for way in ("API", "iron build") for cache in ("cold", "warm")]
        header = ["Workload", "mlir-aie / NumPy", *ways, "Control code, bytes"]
        print_table("Times as fast as mlir-aie's recorded figures", header, _beside_the_peer())
    if list(names) != ["peer"]:
        header = ["Design", "Cold, ms", "Warm, ms", "Cold / NumPy", "Warm / NumPy"]
        print_table("Script to xclbin", header, _gallery(() if "gallery" in names else names))


if __name__ == "__main__":
    report(sys.argv[1:])
