"""Lowering a model: each distinct design once, and control code that switches the array from one to the next."""
