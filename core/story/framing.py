"""Whether a line shows its characters whole and from the front, judged by its words alone."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .mentions import Mention, is_possessive

_NEAR = "close ?ups?|close on|macro|details? (?:of|shot)|head ?shot|portrait|upper body|[em]?cu|cropped|out of frame"
_FAR = "in the distance|far away|from afar|aerial|bird'?s eye|extreme (?:wide|long)"
_BEHIND = (
    "from (?:behind|the back)(?! (?:an?|the|his|her|its|their|of)\\b)|(?:back|rear) view|facing away|back turned"
    "|back to (?:us|the (?:camera|viewer|reader))|over the shoulder|ots|pov|point of view"
)
_HIDDEN = "silhouette[ds]?|shadow of|hid(?:es?|ing|den)|pee[kp](?:s|ing|ed)?"
_PART_VIEW = re.compile(rf"\b(?:{_NEAR}|{_FAR}|{_BEHIND}|{_HIDDEN})\b", re.IGNORECASE)


def shows_whole(text: str, mentions: Sequence[Mention]) -> bool:
    """`Pip's paw` does not, unless the line also names Pip himself. A name such as Peep says nothing."""
    in_person = {own.character.name for own in mentions if not is_possessive(text, own.span[1])}
    spans = [own.span for own in mentions]
    cues = _PART_VIEW.finditer(re.sub("[-_]", " ", text))
    return all(own.character.name in in_person for own in mentions) and all(
        any(start <= cue.start() and cue.end() <= end for start, end in spans) for cue in cues
    )
