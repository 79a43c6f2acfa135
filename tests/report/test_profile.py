"""What a profile shows: the summary, the trace, the page and the notebook drawings."""

import json
import re
from collections import defaultdict
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_designs import random_design
from support import host

import iron
from benchmarks.timing_effects import pipeline
from iron import Design, ObjectFifo, core
from iron.cli import main
from iron.ir import pattern
from iron.ir.diagnostics import Loc
from iron.ir.graph import TensorDecl
from iron.ir.runs import Run
from iron.library import Example
from iron.report import trace
from iron.report.quantities import si
from iron.report.tensor_maps import Sheet

EXAMPLES = Path(__file__).parents[2] / "programming_examples"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def drawings(html):
    """Each is well-formed XML."""
    return [ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", html, re.DOTALL)]


def tracks(profile):
    """Slices by track name, as (start, end, name) in nanoseconds. None overlaps the next."""
    names, slices = {}, defaultdict(list)
    for event in json.loads(profile.trace())["traceEvents"]:
        if event["name"] == "thread_name" and event["ph"] == "M":
            names[event["pid"], event["tid"]] = event["args"]["name"]
        elif event["ph"] == "X":
            start = round(event["ts"] * 1000)
            slices[event["pid"], event["tid"]].append((start, start + round(event["dur"] * 1000), event["name"]))
    assert all(first[1] <= second[0] for track in slices.values() for first, second in pairwise(track))
    return [(name, slices[key]) for key, name in names.items()]


def test_the_trace_has_a_track_for_each_core_each_channel_and_the_control_code():
    profile = iron.compile(pipeline(objects=8)).profile()
    found = dict(tracks(profile))
    assert sorted(found) == [
        "MM2S 0: 'ys'",
        "MM2S 0: the host's fill of 'xs'",
        "S2MM 0: 'xs'",
        "S2MM 0: the host's drain of 'ys'",
        "control code",
        "core 'add'",
    ]
    computing = [end - start for start, end, name in found["core 'add'"] if name == "compute"]
    assert sum(length > 50 for length in computing) == len(found["S2MM 0: 'xs'"]) == 8
    assert sum(computing) == pytest.approx(profile.cores[0].busy * profile.array_seconds * 1e9, rel=0.03)
    assert found["control code"][-1][1] == round(profile.array_seconds * 1e9)


@pytest.mark.parametrize(("most", "last"), [(trace.MOST_SPANS, "as before"), (100, "not traced")])
def test_a_long_trace_is_abridged_without_a_gap(most, last, monkeypatch):
    monkeypatch.setattr(trace, "MOST_SPANS", most)
    profile = iron.compile(pipeline(objects=100_000)).profile()
    slices = dict(tracks(profile))["core 'add'"]
    assert max(slices, key=lambda each: each[1] - each[0])[2].startswith(last)
    assert sum(end - start for start, end, _ in slices) == pytest.approx(profile.array_seconds * 1e9, rel=0.001)


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda script: script.stem)
def test_every_example_is_profiled_and_drawn(script):
    design = Example.load(script).design(device="npu2")
    program = iron.compile(design)
    assert drawings(design._repr_svg_()) and len(drawings(program._repr_html_())) == 2
    for entry in program.sequences.values():
        profile = entry.profile()
        assert profile.seconds > profile.array_seconds > 0 and 0 < profile.roofline.reached < 1
        assert "estimate" in str(profile) and len(drawings(profile.html())) > 3
        assert len(tracks(profile)) > len(profile.cores)


@pytest.mark.parametrize("seed", range(6))
def test_random_designs_are_drawn(seed):
    program = iron.compile(random_design(seed, "npu2").design)
    page = Page(program.profile().html())
    assert all(repr(name) in page.text for name in program.design.graph.fifos)


def test_the_page_needs_no_other_file_and_names_stay_text():
    name = "</title></svg><script>\"'&amp; größe\x01\n{{ 1 }}"
    with Design(name) as design:
        xs, ys = ObjectFifo(f"x{name}", (64,), np.int32), ObjectFifo(f'" onclick="{name}', (64,), np.int32)

        def work():
            with xs.consume() as x, ys.produce() as y:
                y[:] = x

        work.__name__ = "<img src=x>"
        core(work)
        host(design, {xs: 1}, {ys: 1})
    program = iron.compile(design)
    profile = program.profile()
    for text in (profile.html(), profile._repr_html_(), program._repr_html_(), design._repr_svg_()):
        page = Page(text)
        assert not page.tags & {"script", "img"} and not page.attributes & {"src", "onclick"}
        assert "<img src=x>" in page.text and "</title></svg><script>" in page.text
        assert drawings(text)
    assert re.findall(r'href="(.*?)"|url\(', profile.html()) == ["data:,"]
    assert "core '<img src=x>'" in dict(tracks(profile))


def test_unfinished_and_cyclic_designs_are_drawn():
    with Design("growing") as design:
        assert drawings(design._repr_svg_())
        ObjectFifo("unused", (4,), np.int32)
        there, back = ObjectFifo("there", (4,), np.int32), ObjectFifo("back", (4,), np.int32, init=[0])
        for source, sink in ((back, there), (there, back)):

            @core
            def bounce():
                with source.consume() as x, sink.produce() as y:
                    y[:] = x

    assert {"there", "back", "bounce", "bounce#2"} <= set(re.findall(r"[\w#]+", Page(design._repr_svg_()).text))


@given(st.data())
def test_the_picture_of_a_pattern_shades_the_cells_that_it_touches(data):
    rows, columns = data.draw(st.integers(2, 300)), data.draw(st.integers(2, 300))
    view = np.arange(rows * columns).reshape(rows, columns)
    for _ in range(2):
        start, step = data.draw(st.integers(0, len(view) - 1)), data.draw(st.integers(1, 9))
        view = view[start : start + data.draw(st.integers(1, 300)) : step].T
    view = view.T if data.draw(st.booleans()) else view
    dims = pattern.normalise(zip(view.shape, (stride // view.itemsize for stride in view.strides), strict=True))
    sheet = Sheet(TensorDecl("t", "input", (rows, columns), np.dtype(np.int32), Loc("", 0)))
    visits = sheet.first_visits([Run(0, int(view[0, 0]), dims)])
    expected = np.zeros(visits.shape, bool)
    expected[view // columns // sheet.cell[0], view % columns // sheet.cell[1]] = True
    np.testing.assert_array_equal(np.isfinite(visits), expected)
    assert visits[view[0, 0] // columns // sheet.cell[0], view[0, 0] % columns // sheet.cell[1]] == 0


def test_a_run_over_many_rows_shades_the_narrow_cell_at_the_end_of_each():
    sheet = Sheet(TensorDecl("t", "input", (58, 278), np.dtype(np.int32), Loc("", 0)))
    assert sheet.columns % sheet.cell[1]
    assert np.isfinite(sheet.first_visits([Run(0, 0, ((58 * 278, 1),))])).all()


def test_quantities_have_three_digits():
    texts = [si(value, unit) for value, unit in ((0, "s"), (45e-6, "s"), (0.0009996, "s"), (1234, "s"), (117e6, "B"))]
    assert texts == ["0 s", "45 us", "1 ms", "1230 s", "117 MB"]


def test_the_command_prints_and_writes(tmp_path, capsys):
    output = tmp_path / "größe 1"
    assert main(["profile", str(EXAMPLES / "scale.py"), "-D", "n=1048576", "-P", "gain=3", "-o", str(output)]) == 0
    text = capsys.readouterr().out
    assert all(words in text for words in ("estimate", "Bottleneck", "Roofline", "gain = 3", "data of 'xs'"))
    assert sorted(path.name for path in output.iterdir()) == ["report.html", "trace.json"]
    assert main(["profile", str(EXAMPLES / "scale.py"), "-P", "gain=1e9", "-o", str(tmp_path / "not")]) == 1
    assert not (tmp_path / "not").exists()


def test_a_profile_is_saved(tmp_path):
    profile = iron.compile(pipeline(objects=2)).profile()
    profile.save(tmp_path / "new")
    assert (tmp_path / "new" / "report.html").read_text(encoding="utf-8") == profile.html()
