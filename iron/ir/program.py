"""The typed program of a core: what code generation makes of a kernel, and what every back end takes.

A core runs one main function, which has its locks, its buffer rotation and the user's loops and branches. It calls a
function for each statement on tiles, and shared routines for what the hardware lacks, such as division.

Values are assigned once. Every operation is about one instruction on either device, so all that the hardware
lacks (unaligned access, tails, 64-bit integers, scalar floats, exp) is already spelled out in these terms.
`iron.codegen.vector.evaluate` is the executable definition.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple, assert_never

from msgspec import Struct

from iron.ir.affine import Affine
from iron.ir.diagnostics import Loc
from iron.ir.dtypes import DType
from iron.ir.kernel import Expr, Stmt

CHUNK = 32
"""Bytes in the smallest vector, and the alignment of every vector access."""
REGISTER = 64
"""Bytes that a lane-wise operation works on."""


class VectorUnit(NamedTuple):
    """The little that the vectoriser must know about a core."""

    multiply_shapes: tuple[tuple[str, tuple[int, int, int]], ...]
    float_lanes: int
    alignment: int
    """Of an access that is wider than a chunk."""
    blocking: tuple[int, int]
    """The most rows and columns of multiply shapes that a matrix product keeps in accumulators."""
    flips: bool
    """Whether it has the operation "flip"."""


class Unsupported(Exception):
    """The statement stays a scalar loop, for the reason given."""


class Value(NamedTuple):
    """A vector of 32 to 256 bytes, or with one lane a scalar. Scalars are int32, and so are masks: bit i is lane i."""

    name: str
    dtype: DType
    lanes: int

    @property
    def nbytes(self) -> int:
        return self.lanes * self.dtype.itemsize


Operand = Value | int
"""An int is a constant scalar, in the range of int32."""

OpName = Literal[
    # Integer registers, or scalars. Also add and subtract for float32, of at most `VectorUnit.float_lanes`.
    "add",
    "subtract",
    "and",
    "or",
    # Integer registers, in the sign of their type.
    "minimum",
    "maximum",
    # Scalars only. They wrap at 32 bits, and a shift is by 0 to 31 places.
    "constant",  # (n)
    "xor",
    "multiply",
    "shift_left",
    "shift_right",  # arithmetic
    "shift_right_logical",
    "leading_zeros",  # (x) -> 0 to 32
    "is_equal",  # (a, b) -> 1 or 0, like the next three
    "is_unequal",
    "is_less",  # signed
    "is_below",  # unsigned
    "choose",  # (condition, where it is not 0, where it is 0)
    # Masks cover the first 32 lanes of an integer register. Their spare bits are undefined.
    "less",  # (a, b) -> mask
    "select",  # (mask, where set, where clear)
    # Renaming.
    "view",  # (x): the same bytes as another type
    "part",  # (x, n): the nth piece of the result's size
    "join",  # (low, high)
    "pad",  # (low): twice the size, with the upper half undefined
    # Moving lanes. All vectors here are registers.
    "splat",  # (scalar): its low bits in every lane
    "first",  # (x) -> scalar: lane 0, extended by its sign
    "window",  # (a, b, n): the bytes of a and then b, from the nth on; 0 <= n < 64
    "unzip",  # (a, b, n): the even (0) or odd (1) lanes of a and then b
    "zip",  # (a, b, n): the low (0) or high (1) half of a[0], b[0], a[1], b[1]...
    "flip",  # (x): reversed, if its lanes are words; or else with the lanes of each word reversed
    "repeat",  # (x, n, count): the nth group of `count` lanes, over and over; both are constants
    "transpose",  # (a, b, rows, columns, n): the nth register of the transpose of a matrix in a and then b
    "to_blocks",  # (x): 64 float32 as the nearest block floats, which only a `Multiply` can read
    "nibbles",  # (x): a chunk of bytes as a register with a byte for each half, the low one first, extended by its sign
    # Look-ups in a table at a pointer, which the function never writes. See `iron.ir.look_ups` for its layout.
    "address",  # (pointer) -> scalar
    "gather",  # (addresses, half, line, pointer): for 4 of 8 addresses, 8 bytes that start with the entry
    # Changing width, in the pairs of `CONVERSIONS`.
    "widen",  # (x, n): extended by its sign, and shifted left without overflow
    "narrow",  # (x, n): shifted right, rounded and saturated or wrapped as the function's `Mode` says
]

CONVERSIONS = {(8, 32, 32), (16, 32, 32), (16, 32, 16), (32, 64, 16)}
"""(narrow bits, wide bits, lanes) for integers. The wide side counts as signed.

Without a shift, 32 lanes also widen from 8 to 16 bits, and bfloat16 goes to and from float32.
"""


class Op(Struct, frozen=True):
    """One operation on registers, out of those that `OpName` lists."""

    result: Value
    name: OpName
    args: tuple[Operand, ...]


class Multiply(Struct, frozen=True):
    """`acc + a * b` in int32 or float32, or `acc - a * b`. Each factor has its own sign."""

    result: Value
    a: Value
    b: Value
    acc: Value | None
    shape: tuple[int, int, int] | None = None
    """M x K x N of a product of row-major matrices, each at the start of a register.

    None is lane by lane: 32 16-bit integers, or at most `VectorUnit.float_lanes` of bfloat16. npu2 also takes 64.
    Of block floats, the second matrix is transposed.
    """
    subtracts: bool = False


class Address(Struct, frozen=True):
    """A pointer and an offset from it."""

    pointer: int
    """The number of one of the function's arguments, or of a `Point`."""
    offset: Affine
    """In bytes, and linear in the names of counters and other scalars."""


class Load(Struct, frozen=True):
    """A vector, or one element of `size` bytes extended by zeros."""

    result: Value
    address: Address
    size: int


class Store(Struct, frozen=True):
    """A vector, or the low `size` bytes of a scalar."""

    value: Value
    address: Address
    size: int


class Carry(NamedTuple):
    """`inside` is `first` on the first trip and then the last trip's `next`. `after` is the final `next`."""

    inside: Value
    first: Value
    next: Value
    after: Value


class Loop(Struct, frozen=True):
    """`counter` counts the trips from 0."""

    counter: Value
    trips: Operand
    """A constant is at least 2. A value is at least 1: where it might not be, an `If` goes round the loop."""
    carries: tuple[Carry, ...]
    body: tuple[Instruction, ...]
    source: int | None = None
    """In a main function: the position in `iron.ir.kernel.walk` of the statement that this stands for."""


class Forever(Struct, frozen=True):
    """The loop of a resident core. Nothing follows it, so no `Carry.after` is used."""

    carries: tuple[Carry, ...]
    body: tuple[Instruction, ...]


class Merge(NamedTuple):
    """`after` is the scalar `taken` if the body of an `If` ran, and `skipped` if it did not."""

    after: Value
    taken: Value
    skipped: Value


class If(Struct, frozen=True):
    """Runs its body unless the condition is 0."""

    condition: Value
    merges: tuple[Merge, ...]
    body: tuple[Instruction, ...]
    source: int | None = None


class Call(Struct, frozen=True):
    """Calls another function of the core's program by its name. No function calls itself."""

    results: tuple[Value, ...]
    """At most two."""
    function: str
    pointers: tuple[Address, ...]
    scalars: tuple[Operand, ...]
    """Up to four of them, and either result, may be a vector register instead."""
    source: int | None = None


class Point(Struct, frozen=True):
    """In a main function: from here to the end of the block, pointer `pointer` is the start of `buffers[index]`."""

    pointer: int
    buffers: tuple[str, ...]
    """Symbols, which stand for addresses until memory is allocated. Pointers that share none never alias."""
    index: Operand
    dtype: DType
    nbytes: int


class LockOperation(Struct, frozen=True):
    """In a main function: wait for `count` units of a lock and take them, or give them. No access moves across it."""

    action: Literal["acquire", "release"]
    lock: str
    """A symbol, which stands for a lock's number until locks are allocated."""
    count: Operand
    """At least 1."""
    source: int | None = None


class CascadeGet(Struct, frozen=True):
    """Waits for 16 int32 from the cascade."""

    result: Value


class CascadePut(Struct, frozen=True):
    """Sends 16 int32 down the cascade."""

    value: Value


class Halt(Struct, frozen=True):
    """Stops the core for good, since an index is about to leave its buffer."""

    source: int


class TypedScalar(NamedTuple):
    """An argument of a C++ function: one word, or for an int64 its low and its high word."""

    words: tuple[Operand, ...]
    dtype: DType


class ExternalCall(Struct, frozen=True):
    """In a main function that Peano compiles: calls a C++ function. An int is the number of a pointer."""

    function: str
    arguments: tuple[int | TypedScalar, ...]
    source: int


class FifoAcquire(Struct, frozen=True):
    """In the logical MLIR, where aiecc makes locks and rotation: hold `count` objects of an `aie.objectfifo`."""

    fifo: str
    produces: bool
    count: int
    pointers: tuple[int, ...]
    """The pointers that it defines, to the newest objects."""
    dtype: DType
    nbytes: int


class FifoRelease(Struct, frozen=True):
    """`aie.objectfifo.release`, for the logical form of MLIR."""

    fifo: str
    produces: bool
    count: int


VendorInstruction = ExternalCall | FifoAcquire | FifoRelease
"""What only AMD's tools compile."""
MainInstruction = Forever | Point | LockOperation | CascadeGet | CascadePut | Halt | VendorInstruction
"""What only a main function has."""
Instruction = Op | Multiply | Load | Store | Loop | If | Call | MainInstruction


class Mode(NamedTuple):
    """How every `narrow` of a function behaves, so that the core's mode is set once."""

    rounding: Literal["floor", "half_up", "half_even"]
    saturates: bool


class Function(Struct, frozen=True, cache_hash=True):
    """Of its arguments, only pointer 0 is written through, and no other pointer reaches that buffer."""

    pointers: int
    scalars: tuple[Value, ...]
    mode: Mode | None
    """None if it has no `narrow` and no `widen`."""
    body: tuple[Instruction, ...]
    ordered: bool
    """Whether a trip of some innermost loop may touch bytes that an earlier trip of the same loop stored."""
    results: tuple[Value, ...] = ()


class Pointer(NamedTuple):
    """A place in one of a kernel's buffers, which a function is given."""

    buffer: int
    offset: Affine
    """In bytes, over the variables of the core. For vector code, a multiple of `REGISTER`."""


class Invocation(NamedTuple):
    """What a core does in place of one statement. Statements that differ only in these arguments share a function."""

    function: Function
    pointers: tuple[Pointer, ...]
    scalars: tuple[Expr, ...]
    """Each is passed as its bits, extended to 32 by zeros."""


class Plan(Struct, frozen=True, eq=False, dict=True):
    """How the statements of a kernel are compiled. The few that are not named here stay in the main function."""

    calls: Mapping[Stmt, Invocation]
    """For assignments to tiles, and for whole loops whose bodies then need no code."""
    scalar: Mapping[Stmt, str]
    """Why each of those that goes one element at a time does so."""
    remarks: Mapping[Stmt, str] = {}
    """For the user: each statement or loop that stays scalar or misses the matrix unit, with its line and why."""

    @cached_property
    def origins(self) -> dict[Function, Loc]:
        """The line of the first statement that uses each function."""
        return {invocation.function: stmt.loc for stmt, invocation in reversed(list(self.calls.items()))}


class CoreProgram(Struct, frozen=True, eq=False):
    """All the code of a core. Cores that differ only in their addresses and lock numbers share one."""

    main: Function
    """It takes no arguments. When it ends, the core is done."""
    functions: Mapping[str, Function]
    """Everything that `main` calls, directly or not."""
    plan: Plan = Plan({}, {})


_NESTING = (Loop, Forever, If)


def walk(body: Iterable[Instruction]) -> Iterator[Instruction]:
    """Every instruction, in source order."""
    for instruction in body:
        yield instruction
        if isinstance(instruction, _NESTING):
            yield from walk(instruction.body)


def _names(*operands: Operand | None) -> set[str]:
    return {operand.name for operand in operands if isinstance(operand, Value)}


def uses(instruction: Instruction) -> set[str]:
    """The names that an instruction reads, leaving out its body."""
    match instruction:
        case Op():
            return {operand.name for operand in instruction.args if isinstance(operand, Value)}
        case Multiply(_, a, b, acc):
            return _names(a, b, acc)
        case Load(address=address):
            return address.offset.variables()
        case Store(value, address):
            return {value.name} | address.offset.variables()
        case Loop(carries=carries) | Forever(carries=carries):
            trips = instruction.trips if isinstance(instruction, Loop) else None
            return _names(trips, *(value for carry in carries for value in (carry.first, carry.next)))
        case If(condition, merges):
            return _names(condition, *(value for merge in merges for value in (merge.taken, merge.skipped)))
        case Call(pointers=pointers, scalars=scalars):
            return _names(*scalars).union(*(address.offset.variables() for address in pointers))
        case Point(index=operand) | LockOperation(count=operand) | CascadePut(value=operand):
            return _names(operand)
        case ExternalCall(arguments=arguments):
            return _names(*(word for arg in arguments if isinstance(arg, TypedScalar) for word in arg.words))
        case CascadeGet() | Halt() | FifoAcquire() | FifoRelease():
            return set()
        case _:
            assert_never(instruction)


def definitions(instruction: Instruction) -> list[Value]:
    """The values that an instruction assigns, leaving out its body."""
    match instruction:
        case Op() | Multiply() | Load() | CascadeGet():
            return [instruction.result]
        case Loop(counter=counter, carries=carries):
            return [counter, *(value for carry in carries for value in (carry.inside, carry.after))]
        case Forever(carries=carries):
            return [carry.inside for carry in carries]
        case If(merges=merges):
            return [merge.after for merge in merges]
        case Call(results=results):
            return list(results)
        case (
            Store() | Point() | LockOperation() | CascadePut() | Halt() | ExternalCall() | FifoAcquire() | FifoRelease()
        ):
            return []
        case _:
            assert_never(instruction)


def is_renaming(instruction: Instruction) -> bool:
    """Whether an instruction only gives another name to registers, or to parts of them."""
    return isinstance(instruction, Op) and instruction.name in ("view", "part", "join", "pad")
