"""The configuration word that the multiplier and the accumulators' adder take in a scalar register."""

FLOAT_SUM = 28
"""The adder's configuration word for floats, as code that Peano compiled passes it."""
WIDE_FLOAT_SUM = 60
"""What Peano gives AIE2P's float adder, which works on whole accumulators."""
NEGATED = 1 << 11
"""In a configuration word of the multiplier."""
