"""Scalar code: NumPy's arithmetic on every element type, from the 32-bit integer operations that a core has."""
