"""Instruction selection: a function of the core program in, machine code on virtual registers out."""
