"""Tables in the form in which a core looks up four entries at once.

A table has the shape (lines, 2, entries of a line): each line is there twice, once in each memory of a bank. Entries
have 16 bits. In the operation "look_up", the first operand is a load of the table's first element that stands
for all of it, and the second is a uint16 index that is known to be in range.
"""

from typing import Any

from iron.ir.kernel import Apply, Expr, Load, Ref


def as_look_up(expr: Expr) -> tuple[Ref, Expr] | None:
    """The table and the index, if the expression is a look-up."""
    match expr:
        case Apply("look_up", (Load(table), index)):
            return table, index
    return None


def look_up(table: Any, index: Any) -> Any:
    """In NumPy, given the whole table."""
    return table[:, 0].reshape(-1)[index]
