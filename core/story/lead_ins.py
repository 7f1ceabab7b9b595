"""Which of the words beside a name belong to it."""

from __future__ import annotations

import re
from typing import NamedTuple

from . import english
from .cast import Character

_TOKEN = re.compile(r"^'s\b|\w[\w'-]*|\S")
_TITLE = re.compile(r"\b([A-Z]\w+)(\.?) $")
_AFTER_IS = "in|on|at|under|with|a|an|the"
# No run of words that describes a name is longer.
_LOOK_BACK = 120

# The words before a name are spelt with one letter each, from `_sort_of`, and the first of these that fits is taken.
_RUN = "(?:I*[JNVG][,&]?)*I*[JNVG]"
_LEAD_INS = tuple(
    re.compile(f"{pattern}$")
    for pattern in (
        f"(?P<determiner>[AD])(?P<describing>{_RUN})?",
        # As in `Bo sees her hugging Pip`.
        "(?P<determiner>h)(?P<describing>(?:I*[JN])*)",
        r"(?<=[\^P])(?P<describing>(?:I*[JNV][,&]?)*I*[JNV])",
        "(?P<describing>(?:I*[JN])*I*J[JN]*)",
    )
)
# An unlisted adjective, as in `In the draughty Attic.`, where no verb follows that could make `draughty` a noun.
_UNLISTED = re.compile("(?P<determiner>[AD])(?P<describing>[JN]*x[JN]*)$")
# Words that set the scene and do not describe the name, as in `In the dark Pip hides`.
_SETS_THE_SCENE = re.compile(r"\^s?P[ADh]J*[NVGx]$")
# An adjective that is about somebody else, as in `Bo is so happy Pip came`, and `Bo smiling Pip frowning`.
_SAID_OF_ANOTHER = re.compile(r"(?:^| (?:so|is|are|was|were)) \w+ $")
# A noun that introduces the name, as in `Her friend Bo`.
_IN_APPOSITION = re.compile("[ADh][JN]*B$")


class LeadIn(NamedTuple):
    """The words before a name. An article and adjectives move into its description, and the rest are kept."""

    kept: str
    determiner: str = ""
    describing: str = ""


def without_repeats(character: Character, before: str, after: str) -> tuple[str, str]:
    """Takes out what only says the name again: `Mr. Bo`, `Bo the bear`, `the bear Bo` and `a bear called Bo`."""
    noun, head, tail = re.escape(character.noun), before[:-_LOOK_BACK], before[-_LOOK_BACK:]
    title = _TITLE.search(tail)
    if title and title[1].casefold() in english.HONORIFICS:
        tail = tail[: title.start()]
    elif title and title[1].casefold() in english.TITLES and not title[2]:
        tail = f"{tail[:-1]}, "
    if said := re.search(rf"(?:\b(?:an?|the) )?(?:[\w-]+ ){{0,3}}\b({noun},? (named |called )?)$", tail, re.IGNORECASE):
        # In `the bear called Bo`, the verb may be a verb.
        verb = (said[2] or "").casefold() == "called " and not re.search(r"(?i)\ban? ", said[0])
        listing = "," in said[1] and not said[2]
        if not verb and not listing and any(lead_in_to(character, head + tail[: said.start(1)], " x", True)[1:]):
            tail = tail[: said.start(1)]
    tail = re.sub(r"(?<=\w),? named $", ", ", tail)
    if not re.search(rf"(?i)\b{english.GIVING} $", tail):
        after = re.sub(rf"^ the {noun}\b(?!')", "", after, flags=re.IGNORECASE)
    # In `Pip's in the bath`, the `'s` means `is`.
    return head + tail, re.sub(rf"^'s(?= (?:{_AFTER_IS}) )", " is", after)


def lead_in_to(character: Character, before: str, after: str, opens: bool) -> LeadIn:
    """Finds the words that lead in to a name. `opens` means that no name stands earlier on the line."""
    if not before.endswith(" "):
        return LeadIn(before)
    tokens = list(_TOKEN.finditer(before, max(len(before) - _LOOK_BACK, 0)))
    sorts = ("^" if opens else "s") + "".join(_sort_of(token[0].casefold()) for token in tokens)
    following = found[1].casefold() if (found := re.match(r" (\w+)", after)) else ""
    goes_on = bool(following and following not in english.LINKS) or after.startswith("'")
    if _IN_APPOSITION.search(sorts) and not after.startswith("'"):
        return LeadIn(f"{before[:-1]}, ")
    acts = goes_on or following == "and"
    if (acts or character.is_somebody) and _SETS_THE_SCENE.search(sorts):
        return LeadIn(before)
    if acts and not opens and sorts[-1] == "J" and _SAID_OF_ANOTHER.search(before[-_LOOK_BACK:]):
        return LeadIn(before)
    unlisted = not acts or not (character.is_somebody or "P" in sorts[-4:-2])
    for pattern in (_UNLISTED, *_LEAD_INS) if unlisted else _LEAD_INS:
        if found := pattern.search(sorts):
            starts = [0, *(token.start() for token in tokens), len(before)]
            first, middle = starts[found.start()], starts[found.start("describing") if found["describing"] else -1]
            determiner = before[first:middle].strip()
            moves = determiner.casefold() in english.ARTICLES
            return LeadIn(before[: first if moves else middle], determiner, before[middle:].strip())
    return LeadIn(before)


def _sort_of(word: str) -> str:
    """A word's class: A, D, h are determiners; J, N, V, G adjectives, ever less surely; x may be one; s is not."""
    owner = word.removesuffix("'s")
    tests = {
        "^": word in '.!?:;("-',
        ",": word == ",",
        "&": word == "and",
        "A": word in english.ARTICLES,
        "h": word == "her",
        "D": word in english.DETERMINERS or (owner != word and owner not in english.FUNCTION),
        "P": word in english.PREPOSITIONS,
        "I": word in english.INTENSIFIERS,
        "J": english.is_adjective(word),
        "N": word in english.NOUNLIKE,
        "B": english.is_being(word),
        "s": word in english.FUNCTION or word in english.SETTINGS or word.endswith("s") or not word[0].isalpha(),
        "V": word in english.VERBLIKE,
        "G": bool(re.fullmatch("[a-z-]{2,}(?:[^e]ed|ing)", word)),
    }
    return next((sort for sort, fits in tests.items() if fits), "x")
