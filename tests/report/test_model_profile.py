"""The profile of a model."""

import json

import numpy as np
import pytest
from step_designs import mapping

import iron
from iron import Design

SHAPE = (64, 1024)


@pytest.fixture(scope="module")
def profiles():
    parts = [
        mapping(lambda x: x * x, SHAPE, name="<square>", tile=(0, 2)),
        mapping(lambda x: x + 1, SHAPE, name="next", tile=(0, 2)),
    ]
    with Design("model", device="npu1") as design:
        x = design.input("x", SHAPE, np.int32)
        for part in parts * 2:
            x = design.call(part, x=x)["y"]
    return iron.compile(design).profile(), [iron.compile(part).profile() for part in parts * 2]


def test_steps_switches_and_dispatch_add_up_to_the_launch(profiles):
    whole, _ = profiles
    total = sum(step.switch_seconds + step.seconds for step in whole.steps) + whole.host_seconds
    assert whole.seconds == pytest.approx(total)
    assert all(step.switch_seconds > 0 for step in whole.steps)


def test_a_step_takes_what_its_design_takes_alone_less_what_was_written_ahead(profiles):
    whole, parts = profiles
    for step, part in zip(whole.steps, parts, strict=True):
        assert part.array_seconds - 6e-6 < step.seconds <= part.array_seconds


def test_the_summary_the_page_and_the_trace_show_every_step(profiles):
    whole, _ = profiles
    assert "in 4 steps" in str(whole) and str(whole).count("test_model_profile.py") == 4
    assert "&lt;square&gt;" in whole.html() and "<square>" not in whole.html()
    names = [event["name"] for event in json.loads(whole.trace())["traceEvents"] if event["ph"] == "X"]
    assert names == ["dispatch", *["switch to <square>", "<square>", "switch to next", "next"] * 2]
