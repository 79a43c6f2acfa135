"""Making sure that running a block once in Python stands for running it any number of times on the device.

Python runs the body of an `iron.range` or `iron.when` once, while the design is built. That is enough if the body is
a function of the Python state that it can reach, and leaves that state as it was: every trip would then do the same,
and skipping it would change nothing. So before a block runs:

- `iron.dsl.bytecode` finds its instructions, and `usage` the names in them;
- `reach` follows those names through objects and through the code of functions, and records all that it meets;
- whatever it meets must have state that `contents` can read, or be listed in `trust`. Anything else is refused.

After the block, `block` compares.
"""
