"""The compiler leaves the cycle collector as the program has set it."""

import gc

import pytest

from iron import Design
from iron.ir.collector import loading_modules


def test_a_design_that_fails_gives_the_thresholds_back():
    before = gc.get_threshold()
    with pytest.raises(ZeroDivisionError), Design("failing"):
        raise ZeroDivisionError
    assert gc.get_threshold() == before


def test_loading_modules_neither_freezes_nor_thaws_the_programs_objects():
    before = gc.get_freeze_count()
    with loading_modules():
        pass
    assert gc.get_freeze_count() == before
    gc.freeze()
    try:
        with loading_modules():
            pass
        assert gc.get_freeze_count() > before
    finally:
        gc.unfreeze()
