"""Peano's object files as part of a core of ours: `linking` lays them out, and `stack` reads what they need of it."""
