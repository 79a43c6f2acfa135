"""The habits of Peano's code that ours keeps to, measured on nothing but a program's bytes.

None of this shares code with the back end, and the same measurements run on real binaries.
"""

from collections import defaultdict

from iron.device.isa import instruction_set

_ACCESSES = {"lock to access": 4, "store to lock": 4, "load to lock": 8}
LEAST = {
    "aie2": {"set-up bundles": 11, "set-up bytes": 112, "lock to lock": 5, **_ACCESSES},
    "aie2p": {"set-up bundles": 8, "set-up bytes": 116, "lock to lock": 4, **_ACCESSES},
}
"""Distances to and from an access are as for one that touches memory in cycle 5."""
_DELAY_SLOTS, _FURTHEST = 5, 16


class Program:
    def __init__(self, architecture, code):
        self.isa = instruction_set(architecture)
        self.bundles = list(self.isa.decode(code))
        self.numbers = {bundle.address: number for number, bundle in enumerate(self.bundles)}
        self.branches = {n: each for n, each in self.instructions() if each.opcode.branches}
        self.returns = [n + _DELAY_SLOTS + 1 for n, each in self.branches.items() if each.opcode.control == "call"]
        self.loops = list(self._loops())
        """Each hardware loop's last bundle of set-up, and the addresses of its first and last bundles."""

    def instructions(self):
        return ((number, each) for number, bundle in enumerate(self.bundles) for each in bundle.instructions)

    def _loops(self):
        written = {}
        for number, each in self.instructions():
            if each.operands and each.operands[0] in ("lc", "ls", "le"):
                written[each.operands[0]] = each.operands[-1]
                if len(written) == 3:
                    yield number, written["ls"], written["le"]
                    written = {}

    def successors(self, number):
        """The bundles that may issue next. A return may go to after any call."""
        following = [number + 1] if number + 1 < len(self.bundles) else []
        following += [self.numbers[start] for _, start, end in self.loops if end == self.bundles[number].address]
        branch = self.branches.get(number - _DELAY_SLOTS)
        if branch is None:
            return following
        if branch.opcode.control == "return":
            return self.returns
        target = [self.numbers[branch.operands[-1]]] if branch.operands[-1] in self.numbers else []
        return target + following if branch.opcode.mnemonic in ("jz", "jnz", "jnzd") else target

    def distances(self):
        """The least of each kind, along any path."""
        least = defaultdict(lambda: 1 << 20)

        def note(kind, distance):
            least[kind] = min(least[kind], distance)

        for setup, _, end in self.loops:
            note("set-up bundles", self.numbers[end] - setup)
            note("set-up bytes", end - self.bundles[setup].address)
        for start, first in self.instructions():
            if not (first.opcode.locks or first.opcode.timing.memory):
                continue
            reached = {start}
            for distance in range(_FURTHEST):
                for second in (each for number in reached for each in self.bundles[number].instructions):
                    if first.opcode.locks and second.opcode.locks and distance:
                        note("lock to lock", distance)
                    elif first.opcode.locks and second.opcode.timing.memory:
                        note("lock to access", distance + second.opcode.timing.memory_cycles[0] - 5)
                    elif first.opcode.timing.memory and second.opcode.locks:
                        last = first.opcode.timing.memory_cycles[1]
                        note(f"{first.opcode.timing.memory} to lock", distance - last + 5)
                reached = {
                    after for number in reached for after in self.successors(number) if after < len(self.bundles)
                }
        return dict(least)

    def misshapen(self):
        """What breaks a rule of alignment or of placement."""
        faults = []
        for number, branch in self.branches.items():
            if isinstance(branch.operands[-1], int) and branch.operands[-1] % 16:
                faults.append(f"the target of {branch.text()}")
            if any(later in self.branches for later in range(number + 1, number + _DELAY_SLOTS + 1)):
                faults.append(f"a branch in a delay slot of {branch.text()}")
        # Peano's start-up call, which is in the first bundle, never returns.
        for number in self.returns:
            if number != _DELAY_SLOTS + 1 and self.bundles[number].address % 16:
                faults.append(f"the return to {self.bundles[number].address:#x}")
        for _, start, end in self.loops:
            last = self.bundles[self.numbers[end]]
            if start % 16 or end % 16 or last.size != 16:
                faults.append(f"the loop from {start:#x} to {end:#x}")
            if any(self.numbers[end] - slot in self.branches for slot in range(_DELAY_SLOTS + 1)):
                faults.append(f"the end of a loop in a delay slot, at {end:#x}")
        return faults

    def risks(self):
        """What Peano does at times, and we never do."""
        faults = []
        for _, _, end in self.loops:
            if any(each.opcode.mnemonic.startswith("st.s") for each in self.bundles[self.numbers[end]].instructions):
                faults.append(f"a part-word store at the end of a loop, at {end:#x}")
        for number, each in self.instructions():
            waits = each.opcode.control in ("acquire", "release", "stream", "done")
            if waits and any(number - slot in self.branches for slot in range(_DELAY_SLOTS + 1)):
                faults.append(f"{each.text()} in a delay slot")
        return faults


def assert_kept(architecture, code):
    program = Program(architecture, code)
    assert not program.misshapen() + program.risks()
    for kind, distance in program.distances().items():
        assert distance >= LEAST[architecture][kind], kind
    return program
