"""Holds machine code to the list of forms that the back end may emit."""

from functools import cache

from iron.codegen.machine.forms import all_forms
from iron.codegen.machine.target import target_of


@cache
def _allowed(isa):
    return {*isa.fillers.values(), *all_forms(isa)}


def assert_only_listed_forms(isa, code):
    used = {instruction.opcode for bundle in isa.decode(code) for instruction in bundle.instructions}
    assert used <= _allowed(isa), f"list {used - _allowed(isa)} in forms.py, so that they are self-tested"
    assert formats_in(isa, [code]) <= {frozenset(format.starts) for format in target_of(isa.name).formats}


def formats_in(isa, programs):
    """Each by its slots."""
    bundles = (bundle for code in programs for bundle in isa.decode(code))
    return {frozenset(instruction.opcode.slot for instruction in bundle.instructions) for bundle in bundles}
