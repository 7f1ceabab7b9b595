"""A shot list's abbreviations, in the words that the model knows."""

from __future__ import annotations

import re

_SHORT = {
    "INT./EXT": "interior and exterior",
    "ECU": "extreme close-up",
    "CU": "close-up",
    "MCU": "medium close-up",
    "MS": "medium shot",
    "MLS": "medium long shot",
    "MWS": "medium wide shot",
    "LS": "long shot",
    "WS": "wide shot",
    "ELS": "extreme long shot",
    "EWS": "extreme wide shot",
    "OTS": "over-the-shoulder shot",
    "INT": "interior",
    "EXT": "exterior",
}
# An abbreviation counts only in capitals, where a line or a clause starts. `MS. HALE` is somebody.
_ABBREVIATION = re.compile(rf"(?:^|(?<=[-,:.] ))(?!MS\.)({'|'.join(_SHORT)})\b( ?[-,:.]+ ?| (?!of |on )|(?= )|$)")


def spelt_out(text: str) -> str:
    return _ABBREVIATION.sub(lambda found: _SHORT[found[1]] + ", " * bool(found[2]), text)
