"""Time one gallery design through the API, stage by stage, in this process. Prints one JSON object.

python -m benchmarks.stages programming_examples/scale.py [TIMES]
"""

import json
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# The functions that the pipeline calls, by the stage that their time counts towards.
PASSES = {
    "check": ("check_ends", "check_indices", "check_coverage", "least_depths", "extreme_launches", "make_live"),
    "fuse": ("fuse",),
    "layouts": ("choose_layouts",),
    "share": ("share_connections",),
    "place": ("Netlist", "placements"),
    "allocate and route": ("assign_channels", "route", "allocate"),
    "compile cores": ("core_programs",),
    "subsume": ("plan_tasks",),
    "waits": ("schedule", "with_more_room"),
    "control": ("control_program",),
}
seconds: dict[str, float] = defaultdict(float)


def timed(stage: str, function: Callable[..., T], *args: object, **options: object) -> T:
    start = time.process_time()
    try:
        return function(*args, **options)
    finally:
        seconds[stage] += time.process_time() - start


def quickest(function: Callable[[], object], budget: float = 0.5) -> float:
    """The best of at least three runs, and of as many as fit the budget."""
    runs: list[float] = []
    while len(runs) < 3 or (sum(runs) < budget and len(runs) < 200):
        start = time.process_time()
        function()
        runs.append(time.process_time() - start)
    return min(runs)


def instrument(module: Any) -> None:
    def wrap(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def lazily(*args: object) -> Any:
            results = function(*args)
            return iter(lambda: timed(stage, next, results, None), None)

        return lazily if function.__name__ == "placements" else lambda *a, **k: timed(stage, function, *a, **k)

    for stage, names in PASSES.items():
        for name in filter(vars(module).__contains__, names):
            setattr(module, name, wrap(stage, getattr(module, name)))


def instrument_pipeline() -> None:
    from iron.lowering import candidates, checking, pipeline, preparing
    from iron.lowering.fit import wiring

    for module in (pipeline, checking, preparing, candidates, wiring):
        instrument(module)


def main(script: str, times: str = "1") -> None:
    timed("import numpy", __import__, "numpy")
    timed("import iron", __import__, "iron")
    timed("import compiler", __import__, "iron.runtime.compiling")
    import iron
    from iron.library import Example

    example = Example.load(script)
    options = example.scaled(int(times))

    def build() -> tuple[str, bytes, bytes]:
        program = iron.compile(example.design(**options))
        return program.mlir, program.configuration, program.control_code

    timed("import simulator", __import__, "iron.runtime.simulator")
    timed("first build", build)
    seconds["build"] = quickest(build)
    instrument_pipeline()
    design = timed("trace", example.design, **options)
    program = timed("compile", iron.compile, design)
    timed("emit", lambda: (program.mlir, program.configuration))
    arguments: dict[str, Any] = dict(example.arguments(design))
    session = timed("load", program.load)
    timed("first launch", session.run, **arguments)
    # Rings may take a few launches to come round to a state that has been seen.
    for _ in range(3):
        session.run(**arguments)
    seconds["later launch"] = quickest(lambda: session.run(**arguments))
    if sizes := program.sequence().sizes:
        smaller = {name: arguments[name] - program.lowered.plan.granules.get(name, 1) for name in sizes}
        timed("new size", session.launch, None, arguments | smaller)
    for name in example.given.keys() - sizes:
        if isinstance(value := arguments[name], int) and value > 1:
            moved = arguments | {name: value - 1}
            if program.sequence().job(moved).moves != program.sequence().job(arguments).moves:
                timed("new offset", session.launch, None, moved)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    seconds["numpy"] = quickest(lambda: example.reference(**arguments))
    parameters = {name: value for name, value in example.given.items() if not callable(value)}
    facts = {"bytes": len(program.control_code), "peak MiB": peak, "defines": options, "parameters": parameters}
    print(json.dumps(seconds | facts | {"logical mlir": program.logical_mlir}))


if __name__ == "__main__":
    main(*sys.argv[1:])
