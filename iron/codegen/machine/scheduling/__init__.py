"""Scheduling: a cycle and a slot for each instruction of a block, and software pipelines for innermost loops."""
