"""Other programs' prompt syntax, which ComfyUI would draw as words."""

from __future__ import annotations

import re
from collections.abc import Iterator

_IDLE = "has {}, which does nothing in ComfyUI, so "
# The keyword BREAK, but not `A BREAK` or `BREAK ROOM` in a shot list's capitals.
_BREAK = "".join(rf"(?<!\b{word} )" for word in ("A", "TO", "THE", "LUNCH", "TEA", "COFFEE"))
_BREAK += r"\bBREAK\b(?! (?:ROOM|TIME|A|THE|DOWN|UP|IN|INTO|OUT|FREE|OPEN|THROUGH)\b)"
_COMPLAINTS = {
    r"(?<!\\)\{[^{}|]*\|[^{}]*\}": "offers a random choice, {}, so keep just one of its options.",
    r"(?i)<(?:lora|lyco|hypernet)\b[^<>]*>?": _IDLE + "take it out and use a Load LoRA node.",
    _BREAK: _IDLE + "put a comma in its place. To keep two characters apart, give each a side with a tag.",
    r"(?<!\S)--(?:ar|v|niji|style|stylize|chaos|[cs]ref|seed|no)\b": _IDLE + "take it out with its value.",
}


def foreign_syntax(text: str) -> Iterator[str]:
    """Yields a complaint for each kind of foreign syntax that the text holds."""
    for pattern, complaint in _COMPLAINTS.items():
        if found := re.search(pattern, text):
            yield complaint.format(found[0])
