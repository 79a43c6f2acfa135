"""The command line after another package named `iron` has overwritten or removed our `__init__.py`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import iron


@pytest.mark.parametrize(("is_installed", "words"), [(True, "`pip uninstall iron`"), (False, "is not ours")])
def test_doctor_says_what_has_happened(tmp_path, is_installed, words):
    (tmp_path / "iron").mkdir()
    for path in Path(iron.__file__).parent.iterdir():
        if path.name not in ("__init__.py", "__pycache__"):
            (tmp_path / "iron" / path.name).symlink_to(path)
    (tmp_path / "iron/__init__.py").write_text('"""Another library."""')
    if is_installed:
        (tmp_path / "iron-0.1.dist-info").mkdir()
        (tmp_path / "iron-0.1.dist-info/METADATA").write_text("Name: iron\nVersion: 0.1\n")
        (tmp_path / "iron-0.1.dist-info/top_level.txt").write_text("iron\n")
    command = [sys.executable, "-c", "from iron.cli import main; raise SystemExit(main(['doctor']))"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert words in result.stderr and "--force-reinstall" in result.stderr
