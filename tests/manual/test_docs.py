"""The manual's examples run. A `python` block that raises must be followed by a `text` block with the error."""

import linecache
import re
from pathlib import Path

import pytest

import iron

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("programming_examples/*.md")]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def run_block(source, names):
    """The text of the error that a block ends in, if it does."""
    linecache.cache["design.py"] = (len(source), None, source.splitlines(keepends=True), "design.py")
    try:
        exec(compile(source, "design.py", "exec"), names)
    except iron.IronError as error:
        return f"{error}\n"
    return None


def without_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", without_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    for source, shown in BLOCK.findall(page.read_text(encoding="utf-8")):
        assert run_block(source, names) == (shown if shown.startswith("design.py:") else None)


@each_page
def test_links_lead_to_a_file_and_to_a_heading_in_it(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", without_blocks(page)))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_tests_that_the_manual_names_exist():
    named = {name for page in PAGES for name in re.findall(r"[`/](test_\w+)(?:\.py|`)", page.read_text("utf-8"))}
    assert len(named) > 30
    assert named - {path.stem for path in ROOT.glob("tests/**/test_*.py")} == set()


def test_the_language_reference_names_the_whole_api():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in iron.__all__ if not re.search(rf"\b{name}\b", manual)] == []
