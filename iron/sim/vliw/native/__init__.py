"""From Python functions on vectors to the host's machine code. Nothing here knows of any instruction.

`lanes` is the value that such a function computes with, `stages` collects what it does into one LLVM function for
each moment of the pipeline, `state` lays out the memory that this code works on, and `jit` compiles and runs it.
"""
