"""What the selectors of control flow, scalars and vectors share while they go through one function."""

from iron.codegen.machine.code import VECTOR, Slice
from iron.codegen.machine.selection.addressing import Addressing
from iron.codegen.machine.selection.builder import Chunks, CodeBuilder, Scalar
from iron.ir import program as ir


class Scope:
    """Where each of the function's values is, and where code is being added."""

    def __init__(self, function: ir.Function, builder: CodeBuilder) -> None:
        self.function, self.builder = function, builder
        self.scalars: dict[str, Scalar] = {}
        self.vectors: dict[str, Chunks] = {}
        self.addressing = Addressing(self.scalars, function.ordered)
        self.makers = {
            step.result.name: step for step in ir.walk(function.body) if isinstance(step, ir.Op | ir.Multiply)
        }

    def scalar(self, operand: ir.Operand) -> Scalar:
        return operand if isinstance(operand, int) else self.addressing.value(self.builder, operand.name)

    def chunks(self, operand: ir.Operand) -> Chunks:
        assert isinstance(operand, ir.Value)
        return self.vectors[operand.name]

    def in_scalar(self, operand: ir.Operand, file: str = "r", starts: range | None = None) -> Slice:
        """A scalar operand in a register, as `CodeBuilder.scalar` has it."""
        return self.builder.scalar(self.scalar(operand), file, starts)

    def in_vector(self, operand: ir.Operand) -> Slice:
        """A vector operand at the start of a register of 64 bytes."""
        return self.builder.gather(self.chunks(operand), VECTOR, 2)
