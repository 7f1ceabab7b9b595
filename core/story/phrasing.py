"""Writing descriptions in, so that each fits the words around its name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from . import english
from .cast import Cast, Character
from .counts import is_tagged, with_true_counts
from .lead_ins import LeadIn, lead_in_to, without_repeats
from .marks import MARK, character_of, figures_in, is_several, mark_of, marked_in
from .positions import Position
from .shots import spelt_out
from .tags import Tags
from .text import Span, listed
from .wording import Appearance, Edit, Wording

PLACEHOLDER = re.compile(r"\{ ?prompt ?\}", re.IGNORECASE)
_POSSESSIVE = re.compile(r"'s\b", re.IGNORECASE)
_ARTICLE = re.compile(r"(?:an?|the) ", re.IGNORECASE)
_CLOSE_UP = re.compile(r"\bclose[-_ ]?up\b", re.IGNORECASE)
_OPENERS = re.compile(r'(?<= )[("]+$')


def with_company(cast: Cast, text: str, names: Sequence[str]) -> str:
    """Adds to a marked line each of `names` that it lacks."""
    shown = [character.name for character in marked_in(cast, text)]
    lacking = [mark_of(cast, name) for name in names if name not in shown]
    marks = [mark for mark in lacking if not character_of(cast, mark).is_place]
    if marks and not figures_in(cast, text):
        text = f"{listed(marks)}, {text}".rstrip(", ")
    elif any(is_tagged(character_of(cast, mark), text) for mark in marks):
        text = ", ".join([text.rstrip(" ."), *marks])
    elif marks:
        text = f"{text.rstrip(' .')}, with {listed(marks)}"
    for mark in (mark for mark in lacking if mark not in marks):
        within = "in " * bool(text and _ARTICLE.match(character_of(cast, mark).description))
        text = f"{text.rstrip(' .')}, {within}{mark}".lstrip(", ")
    return text


def write_prompt(cast: Cast, style: str, text: str, tags: Tags) -> tuple[Wording, list[str]]:
    """A marked line's prompt, and any doubts about its count tags."""
    prompt, ending = _frame(style)
    text = spelt_out(text)
    start, (before, *rest) = len(prompt), re.split(f"({MARK})", text)
    prompt += "close-up, " * (bool(tags.close) and not _CLOSE_UP.search(text))
    shown = list(marked_in(cast, text))
    beside = ", ".join([style, text, *(character.description for character in shown)])
    tagged = [character for character in shown if is_tagged(character, beside)]
    appearances: dict[str, Appearance] = {}
    subjects: dict[str, list[Span]] = {character.name: [] for character in shown}
    for mark, after in zip(rest[::2], rest[1::2], strict=True):
        character = character_of(cast, mark)
        before, after = without_repeats(character, before, after)
        first, owns = character.name not in appearances, _POSSESSIVE.match(after)
        opener = found[0] if (found := _OPENERS.search(before)) else ""
        lead_in = lead_in_to(character, before.removesuffix(opener), after, not appearances)
        phrase = _described(character) if first else _recalled(character, character in tagged)
        phrase = _fitted(phrase, lead_in, is_several(mark), character in tagged)
        prompt += lead_in.kept
        # One character's tags must not run into another's.
        apart = character in tagged and len(shown) > 1
        prompt = _set_off(prompt, start) + opener if apart else prompt + opener
        # In scripts without spaces, the description would run into its neighbours.
        prompt += " " * prompt[-1:].isalnum()
        for mention in [phrase, _recalled(character, character in tagged)][: 1 + bool(first and owns)]:
            prompt += ", " * (mention is not phrase)
            subjects[character.name] += [(len(prompt) + low, len(prompt) + high) for low, high in _subject_of(mention)]
            if character.name in appearances:
                prompt += mention.text
            else:
                prompt, appearances[character.name] = _introduced(
                    prompt, mention.text, character, tags, character in tagged
                )
        before = "'s" + after[owns.end() :] if owns else "," * (apart and after[:1] == " ") + after
        before = " " * before[:1].isalnum() + before
    prompt += before
    found_in = tuple(replace(appearance, subject=tuple(subjects[name])) for name, appearance in appearances.items())
    return with_true_counts(Wording(prompt + ending, (start, len(prompt)), found_in), figures_in(cast, text))


def _introduced(
    prompt: str, description: str, character: Character, tags: Tags, tagged: bool
) -> tuple[str, Appearance]:
    """The prompt with a first mention written in: the description, what is worn, and how far back it stands."""
    name, start = character.name, len(prompt)
    outfit = "" if name in tags.close else tags.outfits.get(name, character.outfit)
    prompt += description + (outfit and (", " if tagged else " wearing ") + outfit)
    worn = (len(prompt) - len(outfit), len(prompt)) if outfit else None
    appearance = Appearance(name, (start, len(prompt)), (), worn, character.is_place)
    depth = tags.positions.get(name, Position()).depth
    return prompt + (depth and f"{',' * tagged} in the {depth}"), appearance


def _frame(style: str) -> tuple[str, str]:
    """Splits the style into what goes before a line and what goes after it."""
    if found := PLACEHOLDER.search(style):
        return style[: found.start()], style[found.end() :]
    runs_on = not style or style[-1] in ",.:;!" or style.casefold().endswith(" of")
    return f"{style} ".lstrip() if runs_on else f"{style}, ", ""


def _set_off(prompt: str, start: int) -> str:
    leads_on = prompt.endswith("'s ") or prompt[:-1].rpartition(" ")[2] in english.PREPOSITIONS
    if len(prompt) == start or not prompt.endswith(" ") or leads_on:
        return prompt
    return prompt.removesuffix(", and ").removesuffix(", & ").rstrip(" ,") + ", "


def _phrase(text: str, subject: Sequence[Span]) -> Wording:
    return Wording(text, (0, len(text)), (Appearance("", (0, len(text)), tuple(subject)),))


def _subject_of(phrase: Wording) -> tuple[Span, ...]:
    return phrase.appearances[0].subject


def _described(character: Character) -> Wording:
    return _phrase(character.description, character.subject_spans)


def _recalled(character: Character, tagged: bool) -> Wording:
    """A later mention, such as `the fox`. A tag takes no article, and a second `1girl` would be a second girl."""
    text = character.noun if tagged else f"the {character.noun}"
    return _phrase(text, [(len(text) - len(character.noun), len(text))])


def _fitted(phrase: Wording, lead_in: LeadIn, several: bool, tagged: bool) -> Wording:
    """Fits a phrase to its line: one determiner, the line's if it has one, and then the line's adjectives."""
    if not (lead_in.determiner or lead_in.describing or several):
        return phrase
    article = found[0] if (found := _ARTICLE.match(phrase.text)) else ""
    rest, determiner = phrase.text[len(article) :], lead_in.determiner or article.strip() * (not several)
    describing = lead_in.describing.lower()
    if not re.search(",| and ", describing):
        said = re.findall(r"[\w-]+", phrase.text[: min(_subject_of(phrase))[0]].casefold())
        said += [word for alike in english.ALIKE if not alike.isdisjoint(said) for word in alike]
        describing = " ".join(word for word in describing.split() if word not in said)
    if tagged or determiner.casefold() not in english.ARTICLES:
        determiner = ""
    elif determiner.casefold() in ("a", "an"):
        determiner = english.indefinite(describing or rest)
    opening = f"{determiner} ".lstrip() + (describing and describing + (", " if tagged else " "))
    edits: list[Edit] = [((0, len(article)), opening)]
    # A subject that was typed with its article has lost it.
    phrase = _phrase(phrase.text, [(max(low, len(article)), high) for low, high in _subject_of(phrase)])
    if several and not tagged:
        last = max(_subject_of(phrase))
        edits.append((last, english.plural(phrase.text[slice(*last)])))
    return phrase.edited(edits)
