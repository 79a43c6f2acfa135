"""The instruction simulator: AIE2 and AIE2P cores that run their program memory, with the pipeline exposed.

`meanings` says what each instruction computes. `forms` turns a meaning and the instruction table's timings into
micro-operations in the host's machine code, once for all programs. `bundles` and `blocks` translate a program into
lists of those, in the order in which the pipeline would carry them out. `core` runs the lists, and `actor` puts a
core into the simulated array.
"""
