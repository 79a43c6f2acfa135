"""Register allocation: places for the virtual registers, and a stack frame for what finds none."""
