"""The vector instructions of AIE2."""

from iron.codegen.machine.code import ACCUMULATOR, VECTOR, Slice
from iron.codegen.machine.selection.builder import ZERO, Chunks, chunks_of
from iron.codegen.machine.selection.vectors import VectorSelector, lane_bits, lane_type, sign_letter
from iron.codegen.vector.controls import multiply_control
from iron.device.isa.configuration import FLOAT_SUM, NEGATED
from iron.ir import program as ir
from iron.ir.dtypes import DType, is_float
from iron.ir.program import CHUNK

_INDEX_REGISTERS = range(16, 20)


class Aie2Selector(VectorSelector):
    """The vector instructions of npu1's cores."""

    ACCUMULATOR_SIZE = 4
    ADDEND_SIZE = 2

    def mask_registers(self, dtype: DType) -> range:
        return range(16, 32, 2) if dtype.itemsize == 1 else range(16, 24)

    def flag_registers(self, dtype: DType) -> range:
        return self.mask_registers(dtype)

    def first(self, vector: ir.Value) -> Slice:
        source = self.scope.in_vector(vector)
        index = self.builder.scalar(0, "r", _INDEX_REGISTERS)
        return self.builder.make(f"vextract.{lane_type(vector.dtype)}", "r", 1, source, index)

    def float_sum(self, op: ir.Op) -> Chunks:
        terms = [self.builder.gather(self.scope.chunks(arg), ACCUMULATOR) for arg in op.args]
        family = "vadd.f" if op.name == "add" else "vsub.f"
        return chunks_of(self.builder.make(family, ACCUMULATOR, 2, *terms, self.builder.scalar(FLOAT_SUM)))

    def convert(self, op: ir.Op) -> Chunks:
        (source, shift), result = op.args, op.result
        assert isinstance(source, ir.Value)
        widens = op.name == "widen"
        source_file, result_file = (VECTOR, ACCUMULATOR) if widens else (ACCUMULATOR, VECTOR)
        operands = [self.builder.gather(self.scope.chunks(source), source_file)]
        if is_float(result.dtype):
            family = "vconv.fp32.bf16" if widens else "vconv.bf16.fp32"
        elif widens and result.dtype.itemsize == 2:
            lane = lane_type(source.dtype)
            family, result_file = f"vunpack.{lane[0]}16.{lane}", VECTOR
        elif widens:
            family = f"vups.s{lane_bits(result.dtype)}.{lane_type(source.dtype)}"
            operands.append(self.scope.in_scalar(shift, "s"))
        else:
            family = f"vsrs.{lane_type(result.dtype)}.s{lane_bits(source.dtype)}"
            operands.append(self.scope.in_scalar(shift, "s"))
        modes = None if widens else self.narrowing_modes
        return chunks_of(self.builder.make(family, result_file, result.nbytes // CHUNK, *operands, modes=modes))

    def nibbles(self, source: ir.Value) -> Slice:
        sign, packed = sign_letter(source.dtype), self.builder.gather(self.scope.chunks(source), VECTOR)
        return self.builder.make(f"vunpack.{sign}8.{sign}4", VECTOR, 2, packed)

    def multiply(self, step: ir.Multiply) -> Chunks:
        builder, floating = self.builder, is_float(step.result.dtype)
        # Lane by lane, the float unit adds the products of the upper halves to those of the lower.
        top = (ZERO,) if floating and not step.shape else ()
        operands = [builder.gather(self.scope.chunks(factor) + top, VECTOR, 2) for factor in (step.a, step.b)]
        family, configuration = "vmul", multiply_control(step)
        if step.acc:
            family = "vmsc" if step.subtracts else "vmac"
            operands.insert(0, builder.gather(self.scope.chunks(step.acc), ACCUMULATOR))
        elif step.subtracts:
            configuration |= NEGATED
        if floating:
            family += ".f"
        size = step.result.nbytes // CHUNK
        return chunks_of(builder.make(family, ACCUMULATOR, size, *operands, builder.scalar(configuration)))
