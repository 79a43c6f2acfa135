"""mypy sees element types and ranks, and the public API gives it no Any."""

import inspect
import re
from pathlib import Path

import pytest

import iron
from iron import library
from iron.library import kernels

TYPED = Path(__file__).parent / "typed"


@pytest.fixture(scope="module")
def complaints():
    """mypy's error lines, by file and line. It shares the cache of the project's own run."""
    api, root = pytest.importorskip("mypy.api"), TYPED.parents[2]
    files = [str(TYPED / name) for name in ("accepted.py", "rejected.py", "with_plugin.py")]
    report, crash, _ = api.run(
        ["--config-file", str(root / "pyproject.toml"), "--cache-dir", str(root / ".mypy_cache"), *files]
    )
    assert not crash and "checked 3 source files" in report, report + crash
    found = {"accepted": {}, "rejected": {}, "with_plugin": {}}
    for name, line, text in re.findall(r"(accepted|rejected|with_plugin)\.py:(\d+): error: (.*)", report):
        found[name][int(line)] = text
    return found


def test_types_are_inferred_exactly_and_hold_no_any(complaints):
    # From NumPy 2.6 on, the constructors of its own scalar classes take Any.
    numpys = re.compile(r'contains "Any" \(has type "type\[(b?float|u?int)\d+\]"\)')
    assert {line: text for line, text in complaints["accepted"].items() if not numpys.search(text)} == {}


def test_numpys_functions_and_sum_give_tiles_with_the_plugin(complaints):
    assert complaints["with_plugin"] == {}


def test_wrong_dtypes_and_ranks_are_rejected(complaints):
    lines = (TYPED / "rejected.py").read_text().splitlines()
    marked = [number for number, line in enumerate(lines, 1) if "# wrong" in line]
    assert len(marked) > 10
    assert sorted(complaints["rejected"]) == marked
    assert not [
        text for text in complaints["rejected"].values() if "[name-defined]" in text or "[attr-defined]" in text
    ]


def public_functions():
    own = {name: value for name, value in vars(kernels).items() if not name.startswith("_")}
    for name, value in [*((n, getattr(m, n)) for m in (iron, library) for n in m.__all__), *own.items()]:
        members = inspect.getmembers(value) if inspect.isclass(value) else [("", value)]
        for member, each in members:
            function = getattr(each, "fget", each)
            ours = inspect.isfunction(function) and function.__module__.startswith("iron")
            if ours and not re.match(r"_[a-z]", member):
                yield f"{name}.{member}", function


def test_no_public_function_returns_any():
    functions = dict(public_functions())
    assert len(functions) > 200
    # NumPy's own NDArray leaves the shape open as tuple[Any, ...].
    returns = {name: str(f.__annotations__.get("return", "")) for name, f in functions.items()}
    assert [name for name, text in returns.items() if re.search(r"\bAny\b(?!, \.\.\.)", text)] == []
