"""The vector instructions of AIE2."""

from iron.codegen.machine.code import ACCUMULATOR, VECTOR, Operand, Slice
from iron.codegen.machine.selection.builder import ZERO, Chunks, chunks_of
from iron.codegen.machine.selection.vectors import VectorSelector, lane_bits
from iron.codegen.vector.controls import multiply_control, shuffle_mode
from iron.device.isa.configuration import FLOAT_SUM, NEGATED
from iron.ir import program as ir
from iron.ir.dtypes import DType, is_float
from iron.ir.program import CHUNK

_INDEX_REGISTERS = range(16, 20)


def _mask_registers(dtype: DType) -> range:
    """The mask of 64 lanes takes a pair."""
    return range(16, 32, 2) if dtype.itemsize == 1 else range(16, 24)


def _lane(dtype: DType) -> str:
    """As a mnemonic spells it. With d the sign comes from a control register, which start-up clears."""
    return f"{'s' if dtype.kind == 'i' else 'd'}{lane_bits(dtype)}"


class Aie2Selector(VectorSelector):
    ACCUMULATOR_SIZE = 4

    def first(self, vector: ir.Value) -> Slice:
        source = self.scope.in_vector(vector)
        index = self.builder.scalar(0, "r", _INDEX_REGISTERS)
        return self.builder.make(f"vextract.{_lane(vector.dtype)}", "r", 1, source, index)

    def less(self, a: ir.Value, b: ir.Value) -> Slice:
        mask = self._new_mask(a.dtype)
        self.builder.emit(f"vlt.{_lane(a.dtype)}", mask, self.scope.in_vector(a), self.scope.in_vector(b))
        return mask.part(0)

    def lanewise(self, op: ir.Op) -> Chunks:
        scope, dtype, args = self.scope, op.result.dtype, op.args
        sources = (args[2], args[1]) if op.name == "select" else args[:2]
        operands: list[Operand] = [scope.in_vector(source) for source in sources]
        match op.name:
            case "add" | "subtract":
                family = f"v{op.name[:3]}.{lane_bits(dtype)}"
            case "and" | "or":
                family = f"vb{op.name}"
            case "minimum" | "maximum":
                family = f"{'vmin_ge' if op.name == 'minimum' else 'vmax_lt'}.{_lane(dtype)}"
                operands.insert(0, self._new_mask(dtype))
            case "select":
                family = f"vsel.{lane_bits(dtype)}"
                operands.append(scope.in_scalar(args[0], "r", _mask_registers(dtype)))
            case "window":
                family = "vshift"
                operands.append(scope.in_scalar(args[2]))
            case _:
                assert op.name in ("zip", "unzip") and isinstance(args[2], int), op
                family = "vshuffle"
                operands.append(scope.in_scalar(shuffle_mode(op.name, dtype.itemsize, args[2])))
        return chunks_of(self.builder.make(family, VECTOR, 2, *operands))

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
            lane = _lane(source.dtype)
            family, result_file = f"vunpack.{lane[0]}16.{lane}", VECTOR
        elif widens:
            family = f"vups.s{lane_bits(result.dtype)}.{_lane(source.dtype)}"
            operands.append(self.scope.in_scalar(shift, "s"))
        else:
            family = f"vsrs.{_lane(result.dtype)}.s{lane_bits(source.dtype)}"
            operands.append(self.scope.in_scalar(shift, "s"))
        modes = None if widens else self.narrowing_modes
        return chunks_of(self.builder.make(family, result_file, result.nbytes // CHUNK, *operands, modes=modes))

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

    def _new_mask(self, dtype: DType) -> Slice:
        starts = _mask_registers(dtype)
        return self.builder.register("r", starts.step, starts)
