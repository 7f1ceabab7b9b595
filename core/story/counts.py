"""Tag prompts, as anime checkpoints take them: keeping `1girl`, `2girls` and `solo` true to who is on the page."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .cast import Character
from .text import Span
from .wording import Edit, Wording

_KINDS = {
    **dict.fromkeys(("girl", "woman", "women", "female", "lady"), "girl"),
    **dict.fromkeys(("boy", "man", "men", "male"), "boy"),
    "other": "other",
}
_KIND = "|".join(_KINDS)
# The most that the checkpoints were taught to count.
_MOST = 6
# `2 girls` and `solo` are also plain English, so they count only between commas.
_ALONE, _ENDS = r"(?:^|(?<=[,(])|(?<=, ))", r"(?=$|[,.:)]| ,)"
_COUNT = re.compile(rf"\b(\d\+?)_?({_KIND})s?\b|{_ALONE}(\d\+? )({_KIND})s?{_ENDS}", re.IGNORECASE)
_SURE_COUNT = re.compile(rf"\b\d\+?_?(?:{_KIND})s?\b", re.IGNORECASE)
_SOLO = re.compile(rf"{_ALONE}solo{_ENDS}", re.IGNORECASE)
_NOBODY = re.compile(rf"{_ALONE}no[ _]humans{_ENDS}", re.IGNORECASE)
_MANY = re.compile(rf"{_ALONE}multiple[ _]({_KIND})s{_ENDS}", re.IGNORECASE)


class _Count(NamedTuple):
    span: Span
    kind: str
    number: int
    digits: int
    # The character whose description holds it.
    owner: str | None


def is_tagged(character: Character, beside: str) -> bool:
    """Whether the description is written as tags. One without a count tag may be, if `beside` has a count tag."""
    if any(pattern.search(character.description) for pattern in (_SURE_COUNT, _SOLO, _NOBODY)):
        return True
    return not re.match("(?i)(?:an?|the) ", character.description) and bool(_SURE_COUNT.search(beside))


def with_true_counts(wording: Wording, shown: Sequence[Character]) -> tuple[Wording, list[str]]:
    """Corrects the count tags, and returns any doubts. People who are counted but not named are strangers."""
    counts = list(_counts_in(wording)) if _SURE_COUNT.search(wording.text) else []
    people = [character for character in shown if not _NOBODY.search(character.description)]
    cast = Counter[str]()
    for character in people if counts else ():
        described = [count for count in counts if count.owner == character.name]
        if not described and (kind := _kind_of(character)):
            cast[kind] += 1
        cast.update({count.kind: count.number for count in described})
    # A style is for every page, so its counts give way wherever the cast's are known.
    known = cast.total() >= len(people)
    totals = Counter(cast)
    for count in (count for count in counts if not count.owner):
        if not known or wording.body[0] <= count.span[0] < wording.body[1]:
            totals[count.kind] = max(totals[count.kind], count.number)
    many = {_KINDS[found[1].casefold()] for found in _MANY.finditer(wording.text)}

    edits: list[Edit] = []
    missing = []
    for kind in dict.fromkeys(_KINDS.values()):
        of_kind = [count for count in counts if count.kind == kind]
        total = 0 if kind in many and totals[kind] < 2 else min(totals[kind], _MOST)
        true = sorted((count for count in of_kind if count.number == total), key=lambda count: not count.owner)
        # The count goes before the tags of those that it counts.
        kept = true[0] if true and (true[0].owner or not any(count.owner for count in of_kind)) else None
        edits += [_uncounted(wording, count) for count in of_kind if count is not kept]
        if total and not kept:
            missing.append(f"{total}{'+' * (total == _MOST)}{kind}{'s' * (total > 1)}, ")
    edits.append(((wording.body[0], wording.body[0]), "".join(missing)))
    alone = max(len(people), totals.total()) <= 1 and not many and bool(people or totals.total() or not counts)
    solos = sorted((found.span() for found in _SOLO.finditer(wording.text)), key=lambda at: not _owner(wording, at))
    edits += [_removed(wording.text, span) for span in solos[alone:]]
    if cast:
        edits += [_removed(wording.text, found.span()) for found in _NOBODY.finditer(wording.text)]
    strangers = totals.total() - cast.total() if known and shown else 0
    doubts = [f"Its count tags ask for {strangers} more than it names, who will be drawn as strangers."]
    doubts *= bool(strangers)
    if cast and totals.total() < len(people) and not all(person.is_somebody for person in people):
        doubts.append(
            "Not everybody is counted. If one is a girl or a boy, start their description with 1girl or 1boy."
        )
    return _trimmed(wording.edited(edits)) if len(edits) > 1 or missing else wording, doubts


def _kind_of(character: Character) -> str | None:
    return _KINDS.get(character.noun.casefold().rpartition(" ")[2])


def _counts_in(wording: Wording) -> Iterator[_Count]:
    for found in _COUNT.finditer(wording.text):
        digits, kind = found[1] or found[3], found[2] or found[4]
        length = found.start(2 if found[1] else 4) - found.start()
        yield _Count(found.span(), _KINDS[kind.casefold()], int(digits[0]), length, _owner(wording, found.span()))


def _owner(wording: Wording, span: Span) -> str | None:
    return next(
        (shown.name for shown in wording.appearances if shown.description[0] <= span[0] < shown.description[1]), None
    )


def _uncounted(wording: Wording, count: _Count) -> Edit:
    """The edit that removes a count. In a description only the number goes, since `girl` is what finds the mask."""
    start = count.span[0]
    return ((start, start + count.digits), "") if count.owner else _removed(wording.text, count.span)


def _removed(text: str, span: Span) -> Edit:
    """The edit that removes a tag, with the comma after it."""
    start, end = span
    return (start, end + len(found[0]) if (found := re.match(" ?,? ?", text[end : end + 3])) else end), ""


def _trimmed(wording: Wording) -> Wording:
    """Clears what taking tags out has left behind: a trailing comma, and then an empty weight."""
    for debris in (r", ?(?=(?::[\d.]+)?\))", r"\(+(?::[\d.]+)?\)+,? ?", r"[, ]+$"):
        wording = wording.edited((found.span(), "") for found in re.finditer(debris, wording.text))
    return wording
