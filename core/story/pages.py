"""One line, read into a page."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .. import limits
from ..seeds import derive_seed
from .foreign import foreign_syntax
from .framing import shows_whole
from .lines import Line
from .marks import marked, marked_in
from .names import Mention, Names, shared_piece
from .outfits import clothes_in, dresses, outfit_key
from .phrasing import with_company, write_prompt
from .places import Meant, doubts_about_places, hint_of, meant_by, with_places_fitted
from .pronouns import Reading
from .tags import Tags, split_tags
from .text import listed, nearest
from .wording import Wording

# `7 Pip runs` is shot 7.
_BARE_NUMBER = re.compile(r"\d{1,4} ")


@dataclass(frozen=True)
class Page:
    # The page's number, or 0 for a pinned look.
    number: int
    line: int
    # The line without its tags, and that with the style and descriptions written in.
    text: str
    wording: Wording
    tags: Tags
    # How many earlier pages have the same text.
    repeat: int
    # Likely slips in a line that is still valid.
    doubts: tuple[str, ...]
    # False for a close-up, a back view and the like.
    whole: bool
    # The outfit of each character who is not in their usual clothes.
    outfits: Mapping[str, str] = field(hash=False)

    @property
    def label(self) -> str:
        return f"Page {self.number}" if self.number else f"The pinned look on line {self.line}"

    @property
    def lettering(self) -> list[str]:
        """All that is printed beside its picture."""
        return [self.tags.caption or "", *(text for pair in self.tags.speech for text in pair)]

    @property
    def drawn_from(self) -> Hashable:
        """All that decides the picture. Two lines that agree in this give the same one."""
        seed = (self.text.casefold(), self.repeat) if self.tags.seed is None else self.tags.seed
        return self.wording, seed, frozenset(self.tags.positions.items()), self.tags.size, self.tags.negative

    @property
    def prompt(self) -> str:
        return self.wording.text

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the page's characters, without its place."""
        return tuple(appearance.name for appearance in self.wording.appearances if not appearance.is_place)

    @property
    def place(self) -> str | None:
        return next((appearance.name for appearance in self.wording.appearances if appearance.is_place), None)

    @property
    def tagged(self) -> Sequence[str]:
        """The names that this page is tagged as an anchor for."""
        return (
            [appearance.name for appearance in self.wording.appearances] if self.tags.anchor else self.tags.anchor_for
        )

    def seed(self, sampler_seed: int) -> int:
        """The page's seed. It does not depend on the page's position, so moving or cutting pages redraws no other."""
        if self.tags.seed is not None:
            return self.tags.seed
        return derive_seed(sampler_seed, self.text.casefold(), self.repeat)


class Draft:
    """A line that is being read. It becomes a page only if there are no complaints about it."""

    def __init__(self, line: Line, names: Names) -> None:
        self.line, self._heading, self._names = line.number, line.heading, names
        self._too_long = len(line.text) > limits.LINE_CHARACTERS
        self.text, self._tags, self.complaints = split_tags("" if self._too_long else line.text, names)
        self._found = names.find(self.text)
        number = _BARE_NUMBER.match(self.text)
        if number and any(mention.span[0] == number.end() and not mention.several for mention in self._found[:1]):
            self.text = self.text[number.end() :]
            self._found = names.find(self.text)
        self._doubts: list[str] = []

    @property
    def capitalised(self) -> set[str]:
        return {
            mention.name
            for mention in self._found
            if not (mention.lower_case or mention.unsure or mention.name in self._tags.absent)
        }

    @property
    def _names_the_absent(self) -> bool:
        return any(mention.name in self._tags.absent for mention in self._found)

    @property
    def is_a_look(self) -> bool:
        return bool(self._tags.look)

    @property
    def is_a_title(self) -> bool:
        """Whether the line is a heading that has nobody in it, and no tag."""
        return self._heading and not self._found and self._tags == Tags() and not self.complaints

    def page(
        self, number: int, repeat: int, style: str, capitalised_in_story: Collection[str], asks: bool = True
    ) -> Page | None:
        """With `asks`, a line that names nobody must say so."""
        cast, tags = self._names.cast, self._tags
        if self._too_long:
            self.complaints.append(
                f"is over {limits.LINE_CHARACTERS} characters, so put each page on a line of its own."
            )
            return None
        # A tag that could not be read may have been meant to answer what would be asked below.
        asks = asks and not self.complaints
        self.complaints += foreign_syntax(self.text)
        mentions = list(self._mentions(capitalised_in_story))
        reading = Reading(cast, marked(cast, self.text, mentions), tags.present, tags.absent)
        if not tags.nobody:
            reading.resolve()
        text = with_company(cast, with_places_fitted(cast, reading.text), tags.present)
        self._doubts += doubts_about_places(cast, text)
        shown = [character.name for character in marked_in(cast, text)]
        questions = [*self._slips(shown, mentions), *reading.questions]
        self.complaints += questions or self._disagreements(shown, asks)
        if self.complaints:
            return None
        wording, doubts = write_prompt(cast, style, text, tags)
        outfits = dict(self._changes_of_clothes())
        self._doubts += [*self._places_passed_over(shown), *self._dressed_twice(mentions)]
        whole = shows_whole(text) and not tags.close
        doubts = [*self._doubts, *reading.doubts, *doubts]
        return Page(number, self.line, self.text, wording, tags, repeat, tuple(doubts), whole, outfits)

    def _changes_of_clothes(self) -> Iterator[tuple[str, str]]:
        for character in (character for character in self._names.cast if character.name in self._tags.outfits):
            if not character.outfit and (clothes := clothes_in(character.description)):
                self._doubts.append(
                    f"{character.name}'s description has '{clothes}', which stays on. "
                    "To change it, move it to the outfit."
                )
            if (key := outfit_key(self._tags.outfits[character.name])) != outfit_key(character.outfit):
                yield character.name, key

    def _places_passed_over(self, shown: Collection[str]) -> Iterator[str]:
        places = [place for place in self._names.cast if place.is_place and place.name not in self._tags.absent]
        for place in places if not any(place.name in shown for place in places) else ():
            if typed := hint_of(place, self.text):
                yield f"'{typed}' is not read as {place.name}. If the page is there, add [with {place.name}]."

    def _dressed_twice(self, mentions: Sequence[Mention]) -> Iterator[str]:
        tagged = {*self._tags.outfits, *self._tags.close}
        dressed = (mention.characters[0] for mention in mentions if dresses(self.text[mention.span[1] :]))
        for character in dict.fromkeys(dressed):
            if character.outfit and character.name not in tagged:
                yield (
                    f"{character.name} still wears {character.outfit} too. "
                    f"To change clothes, write [{character.name} wears ...]."
                )

    def _mentions(self, capitalised_in_story: Collection[str]) -> Iterator[Mention]:
        """Yields the mentions, without the absent and without plain words, such as `rose` beside `Rose`."""
        tags, here, asked = self._tags, self.capitalised, set[str]()
        for mention in self._found:
            characters = [character for character in mention.characters if character.name not in tags.absent]
            characters = [character for character in characters if character.name in tags.present] or characters
            if not characters:
                continue
            name, typed, is_place = characters[0].name, self.text[slice(*mention.span)], characters[0].is_place
            if mention.lower_case and (name in here or (name in tags.present and not is_place)):
                continue
            meant = self._meant_by(mention, name) if is_place and not mention.unsure else Meant.PERHAPS
            if meant is Meant.PLAIN_WORD:
                continue
            if mention.unsure and name not in tags.present:
                doubt = f"'{typed}' is not read as {name}. If it is, write the whole name or add [with {name}]."
                self._doubts += [doubt] * (not is_place and name not in here and doubt not in self._doubts)
                continue
            if len(characters) > 1 and typed not in asked:
                self.complaints.append(shared_piece(self.text, mention))
            elif (
                mention.lower_case
                and meant is Meant.PERHAPS
                and name in capitalised_in_story
                and name not in {*tags.positions, *tags.present, *asked}
            ):
                kind = characters[0].node.lower()
                self.complaints.append(
                    f"says '{typed}', which could be the {kind} or a plain word, so write {typed[0].upper()}"
                    f"{typed[1:]} for the {kind}, or add [no {name}]."
                )
            asked |= {name, typed} if mention.lower_case else {typed}
            yield Mention((characters[0],), mention.span, mention.lower_case, mention.several)

    def _meant_by(self, place: Mention, name: str) -> Meant:
        until = next((mention.span[0] for mention in self._found if mention.span > place.span), len(self.text))
        meant, typed = meant_by(self.text, place.span, until), self.text[slice(*place.span)]
        if meant is Meant.PERHAPS and name not in self._tags.present:
            self._doubts.append(f"'{typed}' is read as {name}. If the page is not there, add [no {name}].")
        return meant

    def _slips(self, shown: Collection[str], mentions: Collection[Mention]) -> Iterator[str]:
        """Asks about misspelt names. A lower-case word is likely plain, so it stops only a line that names nobody."""
        others = [
            character.name for character in self._names.cast if character.name not in {*shown, *self._tags.absent}
        ]
        spans = [mention.span for mention in self._found]
        for word, name in self._names.near_misses(self.text, spans, [] if self._tags.nobody else others):
            caseless = word.islower() or self.text.isupper()
            if not caseless or not shown:
                yield f"says '{word}'; did you mean {name}? If not, add [{f'no {name}' if shown else 'nobody'}]."
            elif word.isupper() or all(mention.lower_case for mention in mentions):
                self._doubts.append(f"Did you mean {name} by '{word}'?")

    def _disagreements(self, shown: list[str], asks: bool) -> Iterator[str]:
        tags = self._tags
        places = [
            character.name
            for character in self._names.cast
            if character.is_place and character.name in {*shown, *tags.of_figures}
        ]
        if tags.nobody and (figures := [name for name in shown if name not in places]):
            yield f"says [nobody] but names {listed(figures)}, so remove the tag, or add [no {listed(figures)}]."
        elif misused := [name for name in places if name in tags.of_figures]:
            yield f"tags {misused[0]} as a character, but it is a place, so remove that tag."
        elif len(places) > 1:
            yield f"names {listed(places)}, but a page is in one place, so add a tag such as [no {places[-1]}]."
        elif both := [name for name in tags.present if name in tags.absent]:
            yield f"says both [with {both[0]}] and [no {both[0]}], so remove one."
        elif missing := [
            name for name in dict.fromkeys([*tags.of_figures, *tags.anchor_for, *tags.look]) if name not in shown
        ]:
            yield f"tags {listed(missing)} without naming them, so name them, or add [with {missing[0]}]."
        elif asks and not (shown or tags.nobody or self._names_the_absent) and not self.complaints:
            yield self._names_nobody()

    def _names_nobody(self) -> str:
        names = [character.name for character in self._names.cast]
        for word in dict.fromkeys(re.findall(r"[^\W\d_]{3,}", self.text[:200])):
            if (name := nearest(word, names, 0.8)) and name.casefold() != word.casefold():
                return f"names nobody; did you mean {name} by '{word}'? If not, add [nobody]."
        who = listed(names, "or") if 0 < len(names) <= 3 else "one of the cast"
        choice = f"name {who} on it, add a tag such as [with {names[0]}], or " if names else ""
        return f"names nobody, so {choice}add [nobody]. If it is no page, start it with //."
