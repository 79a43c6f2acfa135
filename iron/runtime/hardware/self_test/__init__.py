"""The self-test, which guards our own machine code before the first launch on a machine.

`image` holds a probe of everything that the back end may emit. `trials` runs it on the NPU and on the simulator, and
finds the forms that are to blame for any difference. `guard` keeps the `verdict`, and decides what may be launched.
"""
