"""The configuration word that the multiplier and the accumulators' adder take in a scalar register."""

INTEGER_SUM, FLOAT_SUM = 0, 28
"""Configuration words of the adder. Code that Peano compiled passes 28 for floats."""
WIDE_FLOAT_SUM = 60
"""What Peano gives AIE2P's float adder, which works on whole accumulators."""
NEGATED = 1 << 11
"""In a configuration word of the multiplier."""
