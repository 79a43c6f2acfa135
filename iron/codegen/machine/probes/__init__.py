"""The machine code of the self-test: small programs that together use all that the back end may emit.

A probe loads some registers from an input buffer, runs one instruction form, bundle format or loop shape, and stores
what came of it. It says nothing of what the results should be. The runtime compares an NPU's with the simulator's.
"""
