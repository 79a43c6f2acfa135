"""The manual's examples run. A `python` block that raises must be followed by a `text` block with the error."""

import linecache
import re
from pathlib import Path

import pytest

import iron

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("programming_examples/*.md")]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)


def run_block(source, names):
    """The text of the error that a block ends in, if it does."""
    linecache.cache["design.py"] = (len(source), None, source.splitlines(keepends=True), "design.py")
    try:
        exec(compile(source, "design.py", "exec"), names)
    except iron.IronError as error:
        return f"{error}\n"
    return None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "manual"}
    for source, shown in BLOCK.findall(text):
        assert run_block(source, names) == (shown if shown.startswith("design.py:") else None)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.DOTALL))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_language_reference_names_the_whole_api():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in iron.__all__ if not re.search(rf"\b{name}\b", manual)] == []
