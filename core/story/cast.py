"""The cast: characters, and the places that they go to."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from .. import limits
from ..errors import SamecastError, check_range
from . import english
from .foreign import foreign_syntax
from .outfits import read_outfit
from .text import Span, find_words, listed, plain, same_word

# Each form, and the pronoun that it belongs to.
PRONOUNS = {
    form: forms.split()[0]
    for forms in ("he him his", "she her hers", "they them their theirs", "it its", "i me my mine")
    for form in forms.split()
}
# The 1 of the tag `1girl`.
_COUNT = r"\d\+?_?(?=(?:girl|boy|other|(?:wo)?m[ae]n|(?:fe)?male)s?\b)"
# Where `a cosy attic with a round window` goes on from what it is.
_GOES_ON = re.compile(rf"[,;:]| (?:{'|'.join(sorted(english.LINKS))}|full of)\b", re.IGNORECASE)
_MANY_OF = [[word, "of"] for word in ("pair", "couple", "group", "family", "flock", "herd", "pack", "crowd")]
_TRAILS = re.compile(
    r"(?!building|clearing|landing|crossing|dwelling|\w*(?:bed|shed|spring)$)\w{3,}(?:ed|ing|ly)"
    r"|made|built|lit|set|hidden|overgrown|full|high|far|next|close"
)


@dataclass(frozen=True)
class Character:
    name: str
    description: str
    subject: str
    subject_spans: tuple[Span, ...]
    # Latents, (views, channels, height, width), and their masks, (1 or views, height, width).
    reference: Tensor | None = field(default=None, compare=False)
    reference_mask: Tensor | None = field(default=None, compare=False)
    aliases: tuple[str, ...] = ()
    pronouns: frozenset[str] = frozenset()
    # Its usual clothes.
    outfit: str = ""
    # The host's, such as a LoRA.
    hooks: tuple[Any, ...] = field(default=(), compare=False)
    is_place: bool = False
    # Which portrait it gets.
    take: int = 0
    # The signature of the nodes that give its reference and its hooks.
    origin: str = ""

    @property
    def node(self) -> str:
        return "Place" if self.is_place else "Character"

    @property
    def noun(self) -> str:
        """The subject, without a count or an article."""
        return re.sub(f"(?i)^(?:{_COUNT}|(?:an?|the) )", "", self.subject)

    @property
    def is_one_figure(self) -> bool:
        """False for a place, and for such as `three blind mice` or `a pair of ducks`."""
        words = self.description.casefold().split()
        return not self.is_place and words[0] not in english.SEVERAL and words[1:3] not in _MANY_OF

    @property
    def is_somebody(self) -> bool:
        """Whether it is a person or an animal, as far as its words tell, and not a place or a prop."""
        counted = re.search(_COUNT, self.description, re.IGNORECASE)
        said = bool(self.pronouns - {"it"} or counted)
        return not self.is_place and (said or english.is_being(self.noun.casefold().rpartition(" ")[2]))


Cast = tuple[Character, ...]


def add_character(
    cast: Cast,
    name: str,
    description: str,
    subject: str,
    reference: Tensor | None = None,
    reference_mask: Tensor | None = None,
    aliases: str = "",
    pronouns: str = "",
    outfit: str = "",
    hooks: Iterable[Hashable] = (),
    take: int = 0,
) -> Cast:
    name = _read_name("Character", name, cast)
    where = f"Character {name}"
    description = _read_description(where, description, "a small fox with a scarf")
    subject = _read_words(where, "subject", subject).strip(' .,"')
    outfit = read_outfit(_read_words(where, "outfit", outfit))
    if not subject:
        raise SamecastError(f"{where}: the subject is empty, so type the description's word for what it is.")
    spans = _subject_spans(description, subject)
    if not spans:
        raise SamecastError(
            f"{where}: the subject '{subject}' is not in the description, so use the description's own word for "
            "what it is."
        )
    _check_reference(where, reference, reference_mask)
    check_range(where, "take", take, 0, limits.TAKE)
    called = _read_aliases(where, aliases, name, cast), _read_pronouns(where, pronouns)
    pictured = reference, reference_mask
    return (*cast, Character(name, description, subject, spans, *pictured, *called, outfit, (*hooks,), take=take))


def add_place(cast: Cast, name: str, description: str, reference: Tensor | None = None, take: int = 0) -> Cast:
    name = _read_name("Place", name, cast)
    description = _read_description(f"Place {name}", description, "a cosy attic with a round window")
    _check_reference(f"Place {name}", reference, None)
    check_range(f"Place {name}", "take", take, 0, limits.TAKE)
    noun = _noun_of(description)
    return (
        *cast,
        Character(name, description, description[slice(*noun)], (noun,), reference, is_place=True, take=take),
    )


def _noun_of(place: str) -> Span:
    """The last word before the description goes on, but for such as `made` in `a school made of brick`."""
    head = place[: found.start()] if (found := _GOES_ON.search(place)) else place
    words = {word.span(): word[0].casefold() for word in re.finditer(r"[^\W\d]+", head)}
    nouns = [
        span
        for span, word in words.items()
        if not (word in english.ARTICLES | english.NOUNLIKE or english.is_adjective(word) or _TRAILS.fullmatch(word))
    ]
    return (nouns or [*words] or [(0, len(place))])[-1]


def _read_name(node: str, name: str, cast: Cast) -> str:
    if len(name) > limits.NAME_CHARACTERS:
        raise SamecastError(f"{node}: the name is too long, so keep it to {limits.NAME_CHARACTERS} characters.")
    name = plain(name)
    if not any(letter.isalnum() for letter in name) or re.search(r"[\[\]]", name):
        example = "Attic" if node == "Place" else "Pip"
        raise SamecastError(f"{node}: the name needs letters and no square brackets, so type one such as {example}.")
    for other in (other for other in cast if any(same_word(known, name) for known in (other.name, *other.aliases))):
        raise SamecastError(
            f"{node} {name}: the cast already has a {other.node.lower()} of that name, so rename one of them."
        )
    if len(cast) >= limits.CAST:
        raise SamecastError(
            f"{node} {name}: a cast holds at most {limits.CAST} characters and places, so split the story."
        )
    return name


def _read_words(where: str, what: str, text: str) -> str:
    if len(text) > limits.DESCRIPTION_CHARACTERS:
        raise SamecastError(
            f"{where}: the {what} is too long, so keep it to {limits.DESCRIPTION_CHARACTERS} characters."
        )
    if complaints := list(foreign_syntax(text := plain(text))):
        raise SamecastError(f"{where}: the {what} {' It also '.join(complaints)}")
    return text


def _read_description(where: str, text: str, example: str) -> str:
    """The description without its closing stop, since it goes into the middle of a sentence."""
    if not (description := _read_words(where, "description", text).rstrip(" .,")):
        raise SamecastError(f"{where}: the description is empty, so type one such as '{example}'.")
    return description


def _read_aliases(where: str, text: str, name: str, cast: Cast) -> tuple[str, ...]:
    if len(text) > limits.DESCRIPTION_CHARACTERS:
        raise SamecastError(
            f"{where}: the aliases are too long, so keep them to {limits.DESCRIPTION_CHARACTERS} letters."
        )
    typed = (part.strip(" \"'") for line in text.splitlines() for part in re.split("[,;/\u3001]", plain(line)))
    aliases = tuple(dict.fromkeys(part for part in typed if any(map(str.isalnum, part)) and not same_word(part, name)))
    for alias in aliases:
        if alias.casefold() in PRONOUNS and not alias.istitle():
            raise SamecastError(f"{where}: the alias '{alias}' is a pronoun, so move it to pronouns.")
        if re.search(r"[\[\]]", alias):
            raise SamecastError(f"{where}: the alias '{alias}' has square brackets, so take them off.")
        for other in (
            other for other in cast if any(same_word(known, alias) for known in (other.name, *other.aliases))
        ):
            raise SamecastError(f"{where}: '{alias}' already means {other.name}, so take it out of the aliases.")
    return aliases


def _read_pronouns(where: str, text: str) -> frozenset[str]:
    words = [word for word in re.findall(r"\w+", plain(text[: limits.NAME_CHARACTERS]).casefold()) if word != "or"]
    if unknown := [word for word in words if word not in PRONOUNS]:
        raise SamecastError(
            f"{where}: '{unknown[0]}' is no pronoun that Samecast knows, so type "
            f"{listed(('he', 'she', 'they', 'it', 'I'), 'or')}. Any other word for the character can be an alias."
        )
    return frozenset(PRONOUNS[word] for word in words)


def _subject_spans(description: str, subject: str) -> tuple[Span, ...]:
    """The subject as one phrase or, failing that, word by word. A plural will do, and so will `1girl` for `girl`."""
    for phrases in ([subject], subject.split()):
        found = [next(find_words(description, f"(?:{_COUNT})?{re.escape(phrase)}(?:e?s)?"), None) for phrase in phrases]
        if all(found):
            return tuple(span for span in found if span)
    return ()


def _check_reference(where: str, reference: Tensor | None, mask: Tensor | None) -> None:
    if reference is None:
        if mask is not None:
            raise SamecastError(f"{where}: reference_mask has no reference, so connect the picture's VAE Encode too.")
        return
    views = len(reference)
    if reference.ndim < 4 or reference.shape[2:-2].numel() > 1:
        raise SamecastError(f"{where}: the reference is not a still picture, so give this VAE one picture at a time.")
    if views > limits.REFERENCE_VIEWS:
        raise SamecastError(f"{where}: the reference has {views} views, so keep at most {limits.REFERENCE_VIEWS}.")
    if not reference.isfinite().all():
        raise SamecastError(f"{where}: the reference holds NaN or infinity, so encode it again with a working VAE.")
    if not reference.any():
        raise SamecastError(f"{where}: the reference is an empty latent, so connect a picture through VAE Encode.")
    if mask is not None and len(mask) not in (1, views):
        raise SamecastError(f"{where}: {len(mask)} masks came with {views} views, so give one mask, or one a view.")
