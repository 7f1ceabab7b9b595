"""Whether a line shows its characters whole and from the front, judged by its words alone."""

from __future__ import annotations

import re

from .marks import MARK
from .others import BODY, OWNING, PARTS

# Stands for any character in the patterns, so that a name such as Macro says nothing.
_WHO = "QZ"
_THEIR = f"(?:{'|'.join(OWNING)})"
_NEAR = (
    "close ?ups?|up close|close (?:on|shot)|macro|details? (?:of|shot)|head ?shot|(?<!body )(?<!length )portrait"
    "|upper body|[em]?cu|cropped|out of frame"
)
_FAR = rf"{_WHO}(?: \w+)?,? (?:in the distance|far away)|from afar|aerial|bird'?s eye|extreme (?:wide|long)"
_BEHIND = (
    rf"from (?:behind|the back)(?! (?:an?|the|of|{_THEIR}|{_WHO})\b)|(?:back|rear) view|back of {_WHO}(?!')"
    rf"|facing away|back turned|turn(?:s|ing)? {_THEIR} back|(?:back to|away from) (?:us|the (?:camera|viewer))"
    "|over the shoulder|ots|pov|point of view"
)
_HIDDEN = rf"silhouette[ds]?|shadow of {_WHO}|{_WHO}(?: is)? (?:hid(?:es|ing|den)?|pee[kp](?:s|ing|ed))"
_PART_VIEW = re.compile(rf"\b(?:{_NEAR}|{_FAR}|{_BEHIND}|{_HIDDEN})\b", re.IGNORECASE)
_OWN_PART = re.compile(rf"'s? (?:\w+ ){{0,2}}(?:{BODY}|{PARTS})\b", re.IGNORECASE)


def shows_whole(text: str) -> bool:
    """Whether a marked line shows whole figures. `Pip's paw` does not, unless somebody was named before it."""
    between = re.split(MARK, re.sub("[-_]", " ", text))
    return not _PART_VIEW.search(_WHO.join(between)) and not (between[1:] and _OWN_PART.match(between[1]))
