"""The messages that docs/errors.md tells users to search for are ones that iron gives."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def texts_in(path):
    """Each string in a file, with a mark for every value that is formatted into it."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "_" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_each_listed_message_is_in_the_source():
    tables = (ROOT / "docs/errors.md").read_text("utf-8").partition("## Other errors")[2]
    messages = re.findall(r"^\| `(.*?)` \|", tables, re.MULTILINE)
    assert len(messages) > 50
    source = "\n".join(text for path in ROOT.glob("iron/**/*.py") for text in texts_in(path))
    patterns = {message: ".*".join(map(re.escape, message.split("..."))) for message in messages}
    assert [message for message, pattern in patterns.items() if not re.search(pattern, source)] == []
