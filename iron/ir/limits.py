"""Limits on the size of a design. They stand far above real designs, so that a mistake is refused quickly."""

NESTING = 16
"""`iron.range` and `iron.when` blocks inside one another."""
STATEMENTS = 100_000
"""Traced operations in one core or runtime sequence."""
INDEX_TERMS = 32
"""Terms in an index expression. A core computes a larger one step by step, where no analysis follows it."""
DECLARATIONS = 2_000
"""FIFOs, and separately parameters, in one design."""
CALLS = 10_000
"""Steps that the calls of one design add, in all its runtime sequences."""
TRANSFERS = 262_144
"""Host transfers, and descriptors, that one launch may need after folding."""
TRIPS = 2**31 - 1
"""Trips of one loop in a core, whose counters have 32 bits."""
POINTS = 1 << 22
"""Loop iterations that the checker enumerates to decide a condition before it leaves it to the simulator."""
STEPS = 3_000_000
"""Lock operations that the deadlock check executes, besides those it skips."""
