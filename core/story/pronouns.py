"""Who a pronoun means, from its own line and the cast alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from . import english
from .cast import PRONOUNS, Cast, Character
from .marks import MARK, character_of, figures_in, mark_of
from .others import BODY, RELATIVES
from .text import listed, unquoted

_PRONOUN = re.compile(
    r"(?<![\w'-])(?ai:(he|him|his|she|her|they|them|their|it|I(?![.)])|me|my|we)(?:'(s|re|m|ll|ve|d)| (am))?)(?![\w-])"
)
_SPELT_OUT = {"s": " is", "re": " are", "m": " is", "am": " is", "ll": " will", "ve": " have", "d": " had"}
_TOKEN = re.compile(rf"{MARK}|[^\W_]+(?:'\w+)?|[.!?;]")
_OWNED = re.compile(rf" (?:\w+ ){{0,2}}{BODY}\b", re.IGNORECASE)
# `Bo hugs him` and `Bo waves at him` are never about Bo alone, though `Bo looks behind him` is.
_DOER = re.compile(rf"({MARK}) (?:\w+ly )?\w+ (?:(?:at|to|for|after|with|towards?) )?$")
_WITH_ARTICLE = re.compile(rf"\b(?:the|an?) ({MARK})", re.IGNORECASE)
_GIVEN_TO = re.compile(rf"\b{english.GIVING} $", re.IGNORECASE)
# An `it` that means nobody, as in `It is raining`.
_EMPTY_IT = re.compile(
    r"'s| (?:is|was|has|had|will|would|(?:rain|snow|get|grow|seem|look|feel|take|start|begin)s?|\w+ed)\b"
)
_AFTER_AN_OBJECT = english.FUNCTION | {"goodbye", "goodnight", "tight", "close"}


@dataclass
class Reading:
    """A marked line, in which each pronoun that brings somebody onto the page becomes their mark."""

    cast: Cast
    text: str
    # The names from tags such as [with Pip] and [no Pip].
    present: Sequence[str]
    absent: Sequence[str]
    questions: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def resolve(self) -> None:
        """Resolves the line's pronouns. Only the first use of each is looked at, since later ones refer back to it."""
        seen: set[str] = set()
        while found := next((match for match in _PRONOUN.finditer(unquoted(self.text)) if match[1] not in seen), None):
            word = found[1].casefold()
            seen |= {found[1], word, word.capitalize()}
            meant = self._plural(found) if word in ("they", "them", "we") else self._singular(found)
            if meant:
                ending = "'s" if _owns(found) else _verb_of(found)
                marks = listed(mark_of(self.cast, character.name) for character in meant)
                self.text = self.text[: found.start()] + marks + ending + self.text[found.end() :]

    def _singular(self, found: re.Match[str]) -> list[Character]:
        pronoun, (before, after) = PRONOUNS[found[1].casefold()], self._around(found)
        if pronoun == "it" and (before or _EMPTY_IT.match(after)):
            return []
        earlier, ruled_out = self._bounds(found, before, after)
        pool = [
            character
            for character in self._pool(ruled_out)
            if pronoun in character.pronouns or _may_be(character, pronoun)
        ]
        fitting = [character for character in pool if character.pronouns]
        leaning = [character for character in pool if character in earlier]
        # Somebody with no pronouns of their own may be meant, unless another character has this one.
        if any(character.pronouns for character in leaning) or (leaning and (not fitting or _owns(found))):
            return []
        if pronoun != "i" and (other := _stranger(before, pronoun)):
            return self._left_to(other, found, fitting)
        if tagged := sorted(
            self._tagged(pool),
            key=lambda character: (character in figures_in(self.cast, self.text), not character.pronouns),
        ):
            return tagged[:1]
        if _owns(found) and not _OWNED.match(after):
            return []
        if len(fitting) == 1 and not leaning:
            if self._off_the_page(fitting) and _may_bring_somebody(before):
                self.doubts.append(f"'{found[1]}' is read as {fitting[0].name}. If not, add [no {fitting[0].name}].")
            return fitting
        settled = any(character.name in self.present for character in ruled_out)
        if not settled and (fitting or not _owns(found)):
            self._ask(found, [*fitting, *leaning] or pool)
        return []

    def _plural(self, found: re.Match[str]) -> list[Character]:
        word, (before, after) = found[1].casefold(), self._around(found)
        earlier, ruled_out = self._bounds(found, before, after)
        pool = self._pool(ruled_out)
        alone = [character for character in pool if "they" in character.pronouns and word != "we"]
        if len(earlier) > 1 or any(character in earlier for character in alone) or _has_plural(before):
            return []
        if earlier and _stranger(before, ""):
            return []
        if tagged := self._tagged(pool):
            return list(dict.fromkeys([*earlier, *tagged]))
        if word == "we" and not any("i" in character.pronouns for character in pool):
            return []
        readings = [[character] for character in alone] + [pool] * (len(pool) > 1)
        certain = len(readings) == 1 and len(pool) <= 2 and all(character.pronouns for character in pool)
        if word == "them":
            # As often as not, it is things from an earlier page.
            possible = [character for group in readings for character in group if character.pronouns]
            return self._left_to("things", found, possible)
        if certain:
            return readings[0]
        if readings or not all(character.pronouns for character in pool):
            self._ask(found, pool)
        return []

    def _around(self, found: re.Match[str]) -> tuple[str, str]:
        return self.text[: found.start()], self.text[found.end(1) :]

    def _bounds(self, found: re.Match[str], before: str, after: str) -> tuple[list[Character], list[Character]]:
        """The named characters that the pronoun could refer to, and those that it cannot mean."""
        # `the Attic` is nobody's `he` or `she`.
        before = _WITH_ARTICLE.sub(lambda match: match[0] * character_of(self.cast, match[1]).is_somebody, before)
        if _owns(found):
            return figures_in(self.cast, before + after), []
        if found[1].casefold() in ("him", "her", "them", "me"):
            doer = [character_of(self.cast, match[1])] if (match := _DOER.search(before[-60:])) else []
            return [character for character in figures_in(self.cast, before) if character not in doer], doer
        rest, opening = re.split(r'[.!?;:] |--| - |"', after)[0], re.split(r"[.!?;] ", before)[-1].casefold().strip()
        # `When she wakes, Pip yawns` is about Pip. `She wakes as Pip yawns` is not.
        if opening in english.SUBORDINATORS or ("," in rest and opening.rpartition(" ")[2] in english.SUBORDINATORS):
            rest, _, main = rest.rpartition(",")
            before += main
        earlier = figures_in(self.cast, before)
        return earlier, [character for character in figures_in(self.cast, rest) if character not in earlier]

    def _pool(self, ruled_out: Sequence[Character]) -> list[Character]:
        return [
            character
            for character in self.cast
            if not (character.is_place or character.name in self.absent or character in ruled_out)
        ]

    def _tagged(self, pool: Sequence[Character]) -> list[Character]:
        return [character for name in self.present for character in pool if character.name == name]

    def _off_the_page(self, characters: Sequence[Character]) -> list[str]:
        shown = {*self.present, *(character.name for character in figures_in(self.cast, self.text))}
        return list(dict.fromkeys(character.name for character in characters if character.name not in shown))

    def _left_to(self, other: str, found: re.Match[str], fitting: Sequence[Character]) -> list[Character]:
        if (names := self._off_the_page(fitting)) and not _owns(found):
            self.doubts.append(
                f"'{found[1]}' is read as {other}. If it is {listed(names, 'or')}, add [with {names[0]}]."
            )
        return []

    def _ask(self, found: re.Match[str], possible: Sequence[Character]) -> None:
        if self._off_the_page(possible) and not self.questions:
            names = list(dict.fromkeys(character.name for character in possible))
            example = listed(names[:2]) if found[1].casefold() in ("they", "we") else names[0]
            choice = f" It could be {listed(names, 'or')}." * (len(names) > 1 and example != listed(names))
            mend = ", give each Character its pronouns," * (not all(character.pronouns for character in possible))
            mend = f"add a tag such as [with {example}]{mend} or write who it is"
            self.questions.append(f"does not say who '{found[1]}' is, so {mend}.{choice}")


def _may_be(character: Character, pronoun: str) -> bool:
    return not character.pronouns and pronoun in ("he", "she")


def _verb_of(found: re.Match[str]) -> str:
    """The verb of a contraction, written out: ` is` for `she's`."""
    short, rest = (found[2] or found[3] or "").casefold(), found.string[found.end() :]
    if short == "s" and re.match(r" (?:got|been)\b", rest):
        return " has"
    return " would" if short == "d" and re.match(r" (?:like|love|rather)\b", rest) else _SPELT_OUT.get(short, "")


def _may_bring_somebody(before: str) -> bool:
    """Whether these words may bring in somebody new: `a llama`, or an unknown name that opens the line."""
    first = found[0].casefold() if (found := re.match(r"[^\W\d]+", before)) else "then"
    return bool(re.search(r"(?i)\ban? \w", before)) or not (english.is_plain(first) or first.endswith("ly"))


def _owns(found: re.Match[str]) -> bool:
    if found[1].casefold() != "her":
        return found[1].casefold() in ("his", "their", "my")
    if _GIVEN_TO.search(found.string[max(found.start() - 12, 0) : found.start()]):
        return bool(re.match(rf" (?:{RELATIVES}|{BODY}|\w+'s)\b", found.string[found.end() :]))
    following = re.match(rf" (\w+|{MARK}(?!'))", found.string[found.end() :])
    return following is not None and following[1].casefold() not in _AFTER_AN_OBJECT and not following[1].endswith("ly")


def _stranger(before: str, pronoun: str) -> str | None:
    """Somebody outside the cast whom the line has already brought in."""
    tokens: list[str] = _TOKEN.findall(before)
    for previous, word, following in zip([".", *tokens], tokens, [*tokens[1:], "."], strict=False):
        bare = word.casefold().removesuffix("'s")
        if english.is_being(bare, pronoun) and not re.match(MARK, following):
            return f"the {bare}"
        named = word.istitle() and previous not in ".!?;" and previous.casefold() not in english.PREPOSITIONS
        if named and not english.is_plain(bare) and not re.match(MARK, following):
            return word
    return None


def _has_plural(before: str) -> bool:
    """Whether the words hold a plural noun. A word after a name, or after `the sun`, is taken for a verb."""
    words = [".", ".", *_TOKEN.findall(before.casefold())]
    for two_back, previous, word in zip(words, words[1:], words[2:], strict=False):
        after_a_noun = two_back in english.ARTICLES and not english.is_adjective(previous)
        if english.may_be_plural(word) and not after_a_noun and not re.fullmatch(f"{MARK}|he|she", previous):
            return True
    return False
