"""Finding who a line names: by a whole name, an alias, or a piece of a long name."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum

from . import english
from .cast import Cast, Character
from .text import Span, find_words, is_near, listed, opens_a_sentence, same_word, unaccented, unquoted

_EMBEDDING = re.compile(r"embedding:\S+")
_WORD = re.compile(r"[^\W\d_]{2,}")
_WORD_BEFORE = re.compile(r"(\w+)(\.?) $")
_WORD_AFTER = re.compile(r" (\w+)")
_LIST_JOINT = re.compile(r" ?[,;&+] ?(?:and )?| and ", re.IGNORECASE)
# No word that matters to a name is longer.
_LOOK_BACK = 24
# From this length on, a misspelt name can be told from a plain word without help from the words around it.
_LONG = 5
# This much of a line shows whether its capitals mean anything.
_SAMPLE = 200


class _Kind(Enum):
    WHOLE = 0
    # The piece that comes first, after any title.
    GIVEN = 1
    PIECE = 2


@dataclass(frozen=True)
class _Form:
    typed: str
    kind: _Kind
    owner: Character

    @property
    def is_phrase(self) -> bool:
        """Whether it is an alias such as `the fox`, which is meant in lower case."""
        return self.kind is _Kind.WHOLE and self.typed.islower() and self.typed != self.owner.name


@dataclass(frozen=True)
class Mention:
    # There is more than one if they share this piece of their names.
    characters: tuple[Character, ...]
    span: Span
    # Whether it is typed in a way that could be a plain word, as `rose` is.
    lower_case: bool = False
    several: bool = False
    # A piece of a name that may as well be a word, or somebody else's, and is not taken for the character.
    unsure: bool = False

    @property
    def name(self) -> str:
        return self.characters[0].name


class Names:
    """Every name, alias and piece of a name by which a cast's characters can be called."""

    def __init__(self, cast: Cast) -> None:
        self.cast = cast
        spellings = defaultdict(list)
        for form in (form for character in cast for form in _forms(character)):
            spellings[_key(form.typed)].append(form)
        self._forms = {
            key: [form for form in forms if form.kind is _Kind.WHOLE] or forms
            for key, forms in sorted(spellings.items(), key=lambda item: -len(item[0]))
        }
        self._patterns = {key: _pattern(forms[0].typed) for key, forms in self._forms.items()}

    def find(self, text: str) -> list[Mention]:
        """Finds the mentions, left to right. Where two overlap, the longer name wins."""
        taken = {position for match in _EMBEDDING.finditer(text) for position in range(*match.span())}
        bare, mentions = unaccented(text), []
        squeezed = _key(bare)
        for key in (key for key, forms in self._forms.items() if _key(forms[0].typed.split()[-1]) in squeezed):
            for start, end in find_words(bare, self._patterns[key]):
                if taken.isdisjoint(range(start, end)) and (found := self._mention(text, (start, end), key)):
                    taken.update(range(start, end))
                    mentions.append(found)
        return sorted(mentions, key=lambda mention: mention.span)

    def called(self, text: str) -> list[str]:
        """The characters that the text lists, if it is nothing but their names. Otherwise an empty list."""
        for parts in ([text], _LIST_JOINT.split(text)):
            owners = [_owners(part, self._forms.get(_key(part), [])) for part in parts]
            if all(len(candidates) == 1 for candidates in owners):
                return [candidates[0].name for candidates in owners]
        return []

    def near_misses(self, text: str, spans: Collection[Span], others: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each word outside `spans` that looks like a slip for one of the `others`, and that character's name."""
        inside = {position for span in spans for position in range(*span)}
        wanted = [
            (key, form)
            for key, forms in self._forms.items()
            for form in forms
            if form.owner.name in others and form.kind is not _Kind.PIECE and not form.is_phrase
        ]
        seen = set()
        for word in _WORD.finditer(unquoted(text)) if wanted else ():
            key, before = _key(word[0]), _word_before(text, word.start())
            if word.start() in inside or key in self._forms or english.is_plain(key):
                continue
            # An exclamation such as `Pop!` is no misspelt name.
            if text[word.end() : word.end() + 1] == "!" and not before:
                continue
            shortest = _LONG if before.casefold() in english.DETERMINERS else 0
            if not english.is_being(key) and (word[0], shortest) not in seen:
                seen.add((word[0], shortest))
                if meant := next((form for name, form in wanted if len(name) >= shortest and is_near(key, name)), None):
                    yield word[0], meant.owner.name

    def _mention(self, text: str, span: Span, key: str) -> Mention | None:
        forms, typed, before = self._forms[key], text[slice(*span)], _word_before(text, span[0])
        several = len(_key(typed)) > len(key)
        if several and (typed.islower() or not (before.casefold() in english.SEVERAL or before.isdecimal())):
            return None
        if typed.casefold() in english.FUNCTION and not same_word(typed, forms[0].typed):
            return None
        if forms[0].kind is _Kind.WHOLE:
            return Mention(_owners(typed, forms), span, typed.islower() and not forms[0].is_phrase, several)
        after = found[1] if (found := _WORD_AFTER.match(text, span[1])) else ""
        before, after = ("" if _key(word) in self._forms else word for word in (before, after))
        caseless = typed.islower() or (typed.isupper() and text[:_SAMPLE].isupper())
        if caseless:
            meant = [form for form in forms if _is_caseless_piece(form, typed, before.casefold())]
        else:
            opens = opens_a_sentence(text[max(span[0] - 3, 0) : span[0]])
            neighbours = ("", "") if text[:_SAMPLE].istitle() and " " in text[span[1] + 1 :] else (before, after)
            meant = [form for form in forms if _is_piece(form, opens, *neighbours)]
        if not meant and caseless and (before.casefold() in english.DETERMINERS or not text[:_SAMPLE].islower()):
            return None
        return Mention(_owners(typed, meant or forms), span, typed.islower(), several, not meant)


def _forms(character: Character) -> Iterator[_Form]:
    for whole in (character.name, *character.aliases):
        yield _Form(whole, _Kind.WHOLE, character)
    words = [word for word in re.split("[ _]", character.name) if any(map(str.isalpha, word))]
    bare = [word.strip(".,\"'()") for word in words]
    given = next((word for word in bare if word.casefold() not in english.TITLES), "")
    for word in bare if len(words) > 1 else ():
        # The `Mia's` of `Mia's Room` is Mia.
        if len(word) > 1 and word.casefold() not in english.FUNCTION | english.HONORIFICS and word[-2:].lower() != "'s":
            said = english.is_plain(word.casefold()) or word.casefold() in character.description.casefold()
            yield _Form(word, _Kind.GIVEN if word == given and not said else _Kind.PIECE, character)
    # Runs of a name's words count too, such as `Little Red` and `Riding Hood`.
    for start, end in itertools.combinations(range(len(words) + 1), 2):
        if 1 < end - start < len(words) and english.FUNCTION.isdisjoint(map(str.casefold, bare[start:end])):
            yield _Form(" ".join(words[start:end]), _Kind.PIECE, character)


def _key(name: str) -> str:
    return re.sub(r"[-_. ]", "", unaccented(name).casefold())


def _pattern(name: str) -> str:
    """A pattern for a name's spellings: `Mrs. Cotton-tail` is also `Mrs Cottontail` and `Mrs_Cotton_tail`."""
    found: list[tuple[str, str]] = re.findall(r"([^-_. ]+)([-_. ]*)", unaccented(name))
    pattern = re.escape(name[: len(name) - len(name.lstrip("-_. "))])
    for word, joint in found[:-1]:
        stop = "." in joint or word.casefold() in english.HONORIFICS
        pattern += re.escape(word) + (r"\.?[ _]?" if stop else "[-_ ]?" if "-" in joint else "[-_ ]")
    last, end = found[-1]
    pattern += re.escape(last) + (r"(?:\.|e?s)?" if "." in end else "(?:e?s)?")
    # Also match the `Mr.` of `Mr. and Mrs. Hale`.
    titled = len(found) == 2 and found[0][0].casefold() in english.HONORIFICS
    return pattern + rf"|{found[0][0]}\.?(?= (?:and|&) \w+\.? {re.escape(last)}\b)" * titled


def _word_before(text: str, position: int) -> str:
    found = _WORD_BEFORE.search(text[max(position - _LOOK_BACK, 0) : position])
    return found[1] if found and (not found[2] or found[1].casefold() in english.HONORIFICS) else ""


def _owners(typed: str, forms: list[_Form]) -> tuple[Character, ...]:
    """The characters that these forms name. Accents count only where they tell two characters apart."""
    exact = [form for form in forms if same_word(form.typed, typed)]
    return tuple(dict.fromkeys(form.owner for form in exact or forms))


def _is_caseless_piece(form: _Form, typed: str, before: str) -> bool:
    """Whether a piece in one letter case is the name: `hob` may be Hob the Badger, but `school` is no School Bus."""
    if typed.isupper():
        return english.is_being(typed.casefold()) if before == "the" else _is_piece(form, True, before, "")
    return form.kind is _Kind.GIVEN and form.owner.is_somebody and before not in english.DETERMINERS


def _is_piece(form: _Form, opens: bool, before: str, after: str) -> bool:
    """Whether a capitalised piece is the name. `opens` means it starts a sentence, where any word has a capital."""
    word, title, owner = form.typed.casefold(), before.casefold(), form.owner
    name_words = [word.strip(".") for word in owner.name.casefold().split()]
    if (opens and " " not in word and (english.is_plain(word) or word.endswith("ing"))) or title in ("a", "an"):
        return False
    if title in english.HONORIFICS and title not in name_words:
        # Mrs. Hale is not Mr. Hale, and neither is a boy.
        pronoun = {"mr": "he", "mrs": "she", "ms": "she", "miss": "she"}.get(title, "")
        fits = pronoun in owner.pronouns or not (pronoun and owner.pronouns)
        return fits and english.HONORIFICS.isdisjoint(name_words) and owner.noun.casefold() not in ("boy", "girl")
    # Lucy Hale and Jack Frost are other people.
    others = [after, *([before] * (word != name_words[0] and not title.endswith("ly") and not english.is_plain(title)))]
    return not any(other.istitle() and other.casefold() not in [*name_words, *english.FUNCTION] for other in others)


def shared_piece(text: str, mention: Mention) -> str:
    names = listed((character.name for character in mention.characters), "or")
    return f"says '{text[slice(*mention.span)]}', which could be {names}, so write the whole name."
