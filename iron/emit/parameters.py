"""What a native host needs to give a launch its parameters."""

from collections.abc import Mapping
from types import SimpleNamespace as Row

from iron.codegen.mlir.types import element_type
from iron.emit.control_code import ControlCode
from iron.emit.text import Identifiers, one_line, render
from iron.ir.affine import PARAMETER
from iron.ir.control import ParameterPlan, ParameterSlot
from iron.ir.dtypes import BF16, F32, limits_of
from iron.ir.graph import Graph, ParameterDecl
from iron.lowering.graph.formulas import formula_text


def params_txt(plan: ParameterPlan) -> str:
    """The scratchpad's slots, in the format of mlir-aie's `ParameterScratchpad`."""
    names = Identifiers()

    def row(slot: ParameterSlot) -> Row:
        whole = slot.use == "core" and slot.parameter.dtype.itemsize < 4
        return Row(
            name=names.new(slot.name), type=element_type(slot.parameter.dtype) if whole else "i32", kind=slot.use
        )

    return render("params.txt.j2", slots=[row(slot) for slot in plan.slots])


def cpp_header(
    graph: Graph, plan: ParameterPlan, codes: Mapping[str, ControlCode], sizes: Mapping[str, Mapping[str, int]]
) -> str:
    """C++ that checks parameters, and puts them into the scratchpad or the control code.

    `codes` is the control code of each sequence, and `sizes` the run-time sizes for which each was derived. The header
    sets words and does not add to them, so it does not matter whether the code was patched before.
    """
    names = Identifiers()
    needed = {slot.parameter.name for slot in plan.slots}
    for formula in (slot.parameter.formula for slot in plan.slots if slot.parameter.formula):
        needed |= {variable.removeprefix(PARAMETER) for variable in formula.variables()}
    fields = {name: _field(decl, names) for name, decl in graph.given_parameters.items() if name in needed}

    def value_of(name: str) -> str:
        formula = graph.parameters[name].formula
        return formula_text(formula, value_of) if formula else f"std::int64_t{{p.{fields[name].name}}}"

    def is_known(name: str) -> bool:
        formula = graph.parameters[name].formula
        if formula is None:
            return name in fields
        return all(each.removeprefix(PARAMETER) in fields for each in formula.variables())

    def typed(slot: ParameterSlot) -> str:
        """In a model, a step may be given a formula, or a parameter of another integer type."""
        name = slot.parameter.name
        if name in fields and graph.parameters[name].dtype == slot.parameter.dtype:
            return f"p.{fields[name].name}"
        return f"static_cast<std::{slot.parameter.dtype}_t>({value_of(name)})"

    indexing = sorted({number for code in codes.values() for number in _index_tensors(code)})
    tensors = {number: names.new(f"t_{graph.tensors[number].name}") for number in indexing}
    sequences = [
        Row(
            title=one_line(repr(name)),
            function=names.new(f"patch_{name}"),
            sizes=[(one_line(repr(size)), value) for size, value in sizes[name].items()],
            fixed=[(value_of(size), value) for size, value in sizes[name].items() if is_known(size)],
            tensors=[(tensors[number], f"std::{graph.tensors[number].dtype}_t") for number in _index_tensors(code)],
            indices=[(tensors[each.tensor], each.position, each.length) for each, _ in code.program.indices],
            words=code.patched_words(),
        )
        for name, code in codes.items()
    ]
    return render(
        "parameters.h.j2",
        title=one_line(repr(graph.name)),
        namespace=names.new(f"iron_{graph.name}"),
        fields=fields.values(),
        slots=[(typed(slot) if slot.use == "core" else value_of(slot.parameter.name), slot) for slot in plan.slots],
        granules=[(value_of(name), granule) for name, granule in plan.granules.items()],
        has_formulas=any(decl.formula for decl in graph.parameters.values()),
        fixed=[pair for pair in sequences[0].fixed if all(pair in each.fixed for each in sequences)],
        scratchpad=plan.scratchpad,
        has_indices=bool(indexing),
        sequences=sequences,
    )


def _index_tensors(code: ControlCode) -> list[int]:
    return sorted({element.tensor for element, _ in code.program.indices})


def _field(decl: ParameterDecl, names: Identifiers) -> Row:
    title, c_type = one_line(repr(decl.name)), f"std::{decl.dtype}_t"
    if decl.dtype == BF16:
        title, c_type = f"{title}, as the bits of a bfloat16", "std::uint16_t"
    elif decl.dtype == F32:
        c_type = "float"
    return Row(
        name=names.new(f"p_{decl.name}"),  # The prefix keeps a name from being a keyword.
        title=title,
        type=c_type,
        bounds=decl.bounds if decl.bounds and decl.bounds != limits_of(decl.dtype) else None,
    )
