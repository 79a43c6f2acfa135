"""What a native host needs to give a launch its parameters."""

from collections.abc import Mapping
from types import SimpleNamespace as Row

import numpy as np

from iron.codegen.mlir.types import element_type
from iron.emit.control_code import ControlCode
from iron.emit.text import Identifiers, one_line, render
from iron.ir.control import ParameterPlan, Slot
from iron.ir.dtypes import BF16, F32, is_integer
from iron.ir.graph import Graph


def params_txt(plan: ParameterPlan) -> str:
    """The scratchpad's slots, in the format of mlir-aie's `ParameterScratchpad`."""
    names = Identifiers()

    def row(slot: Slot) -> Row:
        whole = slot.use == "core" and slot.parameter.dtype.itemsize < 4
        return Row(
            name=names.new(slot.name), type=element_type(slot.parameter.dtype) if whole else "i32", kind=slot.use
        )

    return render("params.txt.j2", slots=[row(slot) for slot in plan.slots])


def cpp_header(graph: Graph, plan: ParameterPlan, codes: Mapping[str, ControlCode]) -> str:
    # The prefix keeps a parameter's name from being a keyword.
    names, fields = Identifiers(), {}
    for decl in dict.fromkeys(slot.parameter for slot in plan.slots):
        limits = np.iinfo(decl.dtype) if is_integer(decl.dtype) else None
        fields[decl] = Row(
            name=names.new(f"p_{decl.name}"),
            title=one_line(repr(decl.name)) + ", as the bits of a bfloat16" * (decl.dtype == BF16),
            type="float" if decl.dtype == F32 else "std::uint16_t" if decl.dtype == BF16 else f"std::{decl.dtype}_t",
            bounds=decl.bounds if limits and decl.bounds != (limits.min, limits.max) else None,
            granule=plan.granules.get(decl.name),
        )
    return render(
        "parameters.h.j2",
        title=one_line(repr(graph.name)),
        namespace=names.new(f"iron_{graph.name}"),
        fields=fields.values(),
        slots=[(fields[slot.parameter].name, slot, (1 << slot.bits) - 1) for slot in plan.slots],
        scratchpad=plan.scratchpad,
        sequences=[(names.new(f"patch_{name}"), code.places) for name, code in codes.items()],
    )
