"""Text as people type and paste it: cleaning it, and finding words in it."""

from __future__ import annotations

import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache

Span = tuple[int, int]

# Byte-order marks, zero-width spaces, soft hyphens, direction marks and control codes.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u02bc\xb4", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)
# Korean has spaces, but its particles are written against the name.
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_SPEECH = re.compile(r"""\"[^"]*"?|(?<!\S)'(?=\S)(?:[^']|(?<=\S)'(?=\w))*(?<=[.,!?;])'""")


def tidy(text: str) -> str:
    """The text on one line, as it looks: composed accents, single spaces and nothing invisible."""
    visible = _SURROGATE.sub("", _INVISIBLE.sub("", " ".join(text.split())))
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def plain(text: str) -> str:
    """`tidy`, with typographic quotes, dashes and wide forms as a keyboard types them."""
    return tidy(unicodedata.normalize("NFKC", tidy(text).translate(_TYPOGRAPHY)))


def opens_a_sentence(before: str) -> bool:
    """Whether a word with this before it would have a capital anyway."""
    return not before.rstrip(' "(')[-1:].strip(".!?:")


def same_word(first: str, second: str) -> bool:
    return first.casefold() == second.casefold()


def find_words(text: str, pattern: str) -> Iterator[Span]:
    """Where the regular expression `pattern` stands as whole words, in any letter case."""
    for match in re.finditer(f"(?=({pattern}))", text, re.IGNORECASE):
        start, end = match.span(1)
        if not _joined(text, start) and not _joined(text, end):
            yield start, end


def _joined(text: str, gap: int) -> bool:
    return 0 < gap < len(text) and _spells_a_word(text[gap - 1]) and _spells_a_word(text[gap])


def _spells_a_word(letter: str) -> bool:
    in_word = letter == "_" or unicodedata.category(letter)[0] in "LMN"
    return in_word and not unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS)


def unaccented(text: str) -> str:
    """Removes accents letter for letter, so that positions hold."""
    return text if text.isascii() else text.translate(_unaccented_letters())


@cache
def _unaccented_letters() -> dict[int, str]:
    """A table that takes the accents off Latin and Greek letters. In most other scripts a mark makes another letter."""
    codes = itertools.chain(range(0xC0, 0x250), range(0x370, 0x400), range(0x1E00, 0x2000))
    apart = dict(zip(map(ord, "øØłŁđĐ\u0131\u0451\u0401"), "oOlLdDi\u0435\u0415", strict=True))
    return {code: unicodedata.normalize("NFD", chr(code))[0] for code in codes} | apart


def unquoted(text: str) -> str:
    """The text with speech blanked out, letter for letter."""
    return _SPEECH.sub(lambda found: '"' * len(found[0]), text)


def is_near(word: str, name: str) -> bool:
    """Whether `word` is one typing slip from `name`, or two from a long name. A short name must start the same."""
    if abs(len(word) - len(name)) > 2 or (word[0] != name[0] and len(name) < 5):
        return False
    if len(name) == 2:
        return len(word) == 3 and word.startswith(name)
    same = sum(itertools.takewhile(bool, map(str.__eq__, word, name)))
    first, second = word[same:], name[same:]
    if first[1:] in (second, second[1:]) or second in (second[:1] + first, first[1::-1] + first[2:]):
        return True
    return len(name) > 6 and same > 0 and bool(nearest(word, [name], 0.75))


def nearest(word: str, known: Iterable[str], cutoff: float = 0.66) -> str | None:
    """The known word that `word` is likely a misspelling of."""
    by_fold = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(word.casefold(), by_fold, 1, cutoff)
    return by_fold[matches[0]] if matches else None


def listed(items: Iterable[object], joint: str = "and") -> str:
    """Joins the items as `a, b and c`."""
    *others, last = (str(item) for item in items)
    return f"{', '.join(others)} {joint} {last}" if others else last
