"""The vector instructions of AIE2P.

Its multiplier and its float adder work on whole accumulators of 256 bytes. A narrower value lies at the start of one,
and the lanes after it are undefined. The widths that a conversion works on are in control registers, not in its opcode.
"""

from iron.codegen.machine.code import ACCUMULATOR, VECTOR, Slice
from iron.codegen.machine.selection.builder import Chunks, chunks_of
from iron.codegen.machine.selection.vectors import VectorSelector, lane_bits, lane_type, sign_letter
from iron.codegen.vector.controls import multiply_control
from iron.device.isa.configuration import WIDE_FLOAT_SUM
from iron.ir import program as ir
from iron.ir.dtypes import DType, is_float
from iron.ir.program import CHUNK

_UNPACK_NIBBLES, _UNPACK_BYTES = 0, 1
"""In crunpacksize."""
_ACCUMULATOR_MODES = {4: 0, 8: 1}
"""For crupsmode and crsrsmode, by the bytes in a lane of the accumulator."""


class Aie2pSelector(VectorSelector):
    """The vector instructions of npu2's cores."""

    ACCUMULATOR_SIZE = 8
    ADDEND_SIZE = 8

    def mask_registers(self, dtype: DType) -> range:
        return range(0, 32, 2) if dtype.itemsize == 1 else range(16, 32)

    def flag_registers(self, dtype: DType) -> range:
        return range(16, 18, 2) if dtype.itemsize == 1 else range(16, 17)

    def first(self, vector: ir.Value) -> Slice:
        return self.builder.make(f"vextract.{lane_type(vector.dtype)}", "r", 1, self.scope.in_vector(vector), 0)

    def operation(self, op: ir.Op) -> Chunks:
        """With those that only this generation's products need."""
        match op.name, op.args:
            case "repeat", (source, int(group), int(lanes)):
                family = f"vextbcst.{lanes * lane_bits(op.result.dtype)}"
                return chunks_of(self.builder.make(family, VECTOR, 2, self.scope.in_vector(source), group))
            case "to_blocks", (source,):
                wide = self._in_accumulator(source)
                blocks = self.builder.make("vconv.bfp16ebs8.fp32", VECTOR, 2, wide, modes=self.narrowing_modes)
                blocks.register.has_exponents, blocks.register.spillable = True, False
                return chunks_of(blocks)
        return super().operation(op)

    def float_sum(self, op: ir.Op) -> Chunks:
        terms = [self._in_accumulator(arg) for arg in op.args]
        return self._accumulate("vadd.f" if op.name == "add" else "vsub.f", op.result, terms, WIDE_FLOAT_SUM)

    def multiply(self, step: ir.Multiply) -> Chunks:
        operands = [self.scope.in_vector(step.a), self.scope.in_vector(step.b)]
        if step.acc:
            family = "vmsc" if step.subtracts else "vmac"
            operands.insert(0, self._in_accumulator(step.acc))
        else:
            family = "vnegmul" if step.subtracts else "vmul"
        if is_float(step.result.dtype):
            family += ".f"
        return self._accumulate(family, step.result, operands, multiply_control(step))

    def convert(self, op: ir.Op) -> Chunks:
        (source, shift), result = op.args, op.result
        assert isinstance(source, ir.Value)
        converted = self._widen if op.name == "widen" else self._narrow
        return chunks_of(converted(source, result, shift))

    def nibbles(self, source: ir.Value) -> Slice:
        family, packed = f"vunpack.{sign_letter(source.dtype)}", self.builder.gather(self.scope.chunks(source), VECTOR)
        return self.builder.make(family, VECTOR, 2, packed, modes={"crunpacksize": _UNPACK_NIBBLES})

    def _widen(self, source: ir.Value, result: ir.Value, shift: ir.Operand) -> Slice:
        builder, size, sign = self.builder, result.nbytes // CHUNK, sign_letter(source.dtype)
        narrow = builder.gather(self.scope.chunks(source), VECTOR)
        if is_float(result.dtype):
            return builder.make("vconv.fp32.bf16", ACCUMULATOR, size, narrow)
        if result.dtype.itemsize == 2:
            return builder.make(f"vunpack.{sign}", VECTOR, size, narrow, modes={"crunpacksize": _UNPACK_BYTES})
        family = f"vups.{result.nbytes // source.nbytes}x.{sign}"
        modes = {"crupsmode": _ACCUMULATOR_MODES[result.dtype.itemsize]}
        return builder.make(family, ACCUMULATOR, size, narrow, self.scope.in_scalar(shift, "s"), modes=modes)

    def _narrow(self, source: ir.Value, result: ir.Value, shift: ir.Operand) -> Slice:
        builder, size = self.builder, result.nbytes // CHUNK
        wide = builder.gather(self.scope.chunks(source), ACCUMULATOR)
        if is_float(result.dtype):
            return builder.make("vconv.bf16.fp32", VECTOR, size, wide, modes=self.narrowing_modes)
        family = f"vsrs.{source.nbytes // result.nbytes}x.{sign_letter(result.dtype)}"
        modes = {**self.narrowing_modes, "crsrsmode": _ACCUMULATOR_MODES[source.dtype.itemsize]}
        return builder.make(family, VECTOR, size, wide, self.scope.in_scalar(shift, "s"), modes=modes)

    def _in_accumulator(self, operand: ir.Operand) -> Slice:
        return self.builder.gather(self.scope.chunks(operand), ACCUMULATOR, self.ADDEND_SIZE)

    def _accumulate(self, family: str, result: ir.Value, operands: list[Slice], configuration: int) -> Chunks:
        word = self.builder.scalar(configuration)
        whole = self.builder.make(family, ACCUMULATOR, self.ACCUMULATOR_SIZE, *operands, word)
        return chunks_of(whole.part(0, result.nbytes // CHUNK))
