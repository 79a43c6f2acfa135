"""What the compiler could not prove is seen, once."""

import linecache
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import I32, host

import iron
from iron import Design, ObjectFifo, core
from iron.cli import main


def lookup(size: int = 8, masked: bool = False) -> Design:
    with Design("lookup") as design:
        xs, ys = ObjectFifo("xs", (size,), I32), ObjectFifo("ys", (size,), I32)

        @core
        def look():
            with xs.consume() as x, ys.produce() as y:
                y[:] = x[x[0] & 7] if masked else x[x[0]] + x[x[1]]

        host(design, {xs: 1}, {ys: 1})
    return design


def test_one_warning_at_the_line_that_compiles():
    with pytest.warns(iron.UncheckedWarning) as caught:
        program = iron.compile(lookup())  # here
    (warning,) = caught
    assert "# here" in linecache.getline(warning.filename, warning.lineno)
    assert all(note in str(warning.message) for note in program.unchecked)
    assert "so the core tests it" in program.unchecked[0]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(program.run(xs=np.ones((1, 8), I32))["ys"], 2)
        assert iron.compile(lookup(masked=True)).unchecked == []


def test_a_search_warns_of_its_best_point_only():
    with pytest.warns(iron.UncheckedWarning, match="the best point") as caught, ThreadPoolExecutor(2) as threads:
        iron.tune(lambda size: iron.compile(lookup(size)), {"size": [8, 16, 32]}, executor=threads)
    assert len(caught) == 1


@pytest.mark.filterwarnings("default::iron.UncheckedWarning")
@pytest.mark.parametrize("command", [["check"], ["check", "--report"], ["build"], ["build", "--explain"], ["profile"]])
def test_the_command_line_shows_it_once(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert main([*command, __file__]) == 0
    text = "".join(capsys.readouterr())
    assert (text.count("so the core tests it"), "UncheckedWarning" in text) == (1, False)
