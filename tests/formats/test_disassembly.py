"""`iron disasm`."""

from pathlib import Path

from iron.cli import main

SCALE = str(Path(__file__).parents[2] / "programming_examples/scale.py")


def test_iron_disasm_reads_what_iron_build_writes(tmp_path, capsys):
    def listing(name):
        capsys.readouterr()
        assert main(["disasm", str(tmp_path / name)]) == 0
        return [line[6:].strip() for line in capsys.readouterr().out.splitlines()[1:]]

    assert main(["build", SCALE, "--cdo", "--insts-elf", "-P", "gain=3", "-o", str(tmp_path)]) == 0
    assert listing("config.cdo") == [line for line in listing("config.bin") if "_control[" not in line]
    relocations = [line for line in listing("insts.elf") if line.startswith("relocation")]
    assert [line for line in listing("insts.elf") if line not in relocations] == listing("insts.bin")
    assert len(relocations) == 2
