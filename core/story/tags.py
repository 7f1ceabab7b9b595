"""What a line holds beside its prompt: bracketed tags, a caption after `#`, and a note after `//`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from .. import limits
from . import english, positions
from .foreign import foreign_syntax
from .names import Names
from .outfits import outfit_key, read_outfit
from .positions import ACROSS, Position
from .tag_forms import SAYS, SIZE, WEARS, keyword_of
from .tag_slips import complaint_about
from .text import listed, plain, tidy

# One level of nesting, so that a caption may hold brackets. Wide brackets are what a CJK keyboard types.
_OPEN, _CLOSE = "[\\[\uff3b\u3010]", "[\\]\uff3d\u3011]"
_INSIDE = "[^\\[\\]\uff3b\uff3d\u3010\u3011]"
_BRACKETS = re.compile(f"{_OPEN}((?:{_INSIDE}|{_OPEN}{_INSIDE}*{_CLOSE})*){_CLOSE}")
_UNPAIRED = re.compile(f"{_OPEN}({_INSIDE}*)|(?<!\\S)((?:[^\\s\\[\\]]+ )?[^\\s\\[\\]]+){_CLOSE}")
_OTHER_BRACKETS = re.compile(r"[({<]([^(){}<>]*)[)}>]")
# A name may be wrapped as a script's placeholder, or in italics.
_WRAPPED = re.compile(r"\{([^{}]+)\}|<([^<>]+)>|\b_([^_]+)_\b")
_PLACING = re.compile(rf"(.+?)(?:[:,=]| -)? ({positions.PATTERN})", re.IGNORECASE)
_CLOSE_UP = re.compile(
    r"(.+?)(?:[:,=]| -| in| up)? close(?:[- ]?up)?|close(?:[- ]?up)?:?(?: o[fn])? (.+)", re.IGNORECASE
)
# `negative space` is an illustrator's own term.
_NEGATIVE = re.compile(r"negative\b(?! space\b)(?: prompt)? ?[:=]? ?(.*)", re.IGNORECASE)
# In round brackets these are words that are stressed.
_ALSO_A_PROMPT = re.compile(r"\b(?:wear|wore|close|foreground|background)", re.IGNORECASE)
_NO_CLOTHES = re.compile(rf"^no |, (?:anchor|close(?:[- ]?up)?|{positions.PATTERN})(?:,|$)", re.IGNORECASE)
_WITHIN = re.compile(r"^(?:(?:with|in|at|on|inside|place):? )?(?:the )?", re.IGNORECASE)
_LEADS_IN = re.compile(rf"\b(?:{'|'.join(sorted(english.LINKS | english.DETERMINERS))}) $", re.IGNORECASE)
_QUOTED = re.compile('["\u201c]([^"\u201c\u201d]+)["\u201d]')
_JOINT = re.compile(r" ?[,;&] ?| and ", re.IGNORECASE)
_NOTE = re.compile(r"(?<![:/])//")
# The `#` that starts a caption, but not `#1 fan` or `#ff0000`.
_HASH = re.compile(r"#(?!\d|(?:(?=[a-f]*\d)[a-f\d]{3,8}|[a-f]{6}|([a-f])\1\1)\b)", re.IGNORECASE)


@dataclass
class Tags:
    seed: int | None = None
    # `anchor` makes the page an anchor for everybody on it, and `anchor_for` for these names alone.
    anchor: bool = False
    anchor_for: list[str] = field(default_factory=list)
    # Set on a line that is no page, but a pinned look of these characters.
    look: list[str] = field(default_factory=list)
    take: int = 0
    # The page keeps the picture that it has in the book's folder.
    keep: bool = False
    nobody: bool = False
    caption: str | None = None
    # Who says what, in order.
    speech: list[tuple[str, str]] = field(default_factory=list)
    positions: dict[str, Position] = field(default_factory=dict)
    present: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    outfits: dict[str, str] = field(default_factory=dict)
    close: list[str] = field(default_factory=list)
    # Width and height.
    size: tuple[int, int] | None = None
    negative: str = ""

    @property
    def of_figures(self) -> list[str]:
        """The names with a position, an outfit or a close-up, which only a character can have."""
        return list(dict.fromkeys([*self.positions, *self.outfits, *self.close]))

    @property
    def staging(self) -> list[str]:
        """The tags that bear on the picture, other than who is in it and where, written out."""
        said = [f"{name} wears {outfit or 'nothing'}" for name, outfit in sorted(self.outfits.items())]
        said += [f"{name} close" for name in sorted(self.close)]
        said += [f"size {self.size[0]}x{self.size[1]}"] if self.size else []
        return said + [f"negative: {self.negative}"] * bool(self.negative)


def split_tags(line: str, names: Names) -> tuple[str, Tags, list[str]]:
    """The line's prompt text, its tags, and a complaint about each that cannot be read."""
    reader, start = _Reader(names), note_start(line)
    tags = reader.tags
    rest = _BRACKETS.sub(reader.replace, line[:start])
    # Pin once wrote its tags after a note, and those seeds still count.
    note = line[start + 2 :].strip()
    if words := _BRACKETS.sub(lambda found: "]" * len(found[0]), note).rstrip("] "):
        late = _Reader(names, Tags(seed=tags.seed))
        _BRACKETS.sub(late.replace, note[len(words) :])
        tags.seed, tags.anchor = late.tags.seed, tags.anchor or late.tags.anchor
        tags.anchor_for += late.tags.anchor_for
        tags.caption = tags.caption or late.tags.caption
    rest = _WRAPPED.sub(reader.unwrap, plain(reader.without_caption(rest)))
    reader.check_other_brackets(rest)
    reader.check_positions()
    # Taking out a tag can leave a space before a comma, or a comma at the end.
    return re.sub(r" (?=[,.](?: |$))", "", rest).strip(" ,"), tags, reader.complaints


def note_start(line: str) -> int:
    """Where `//` stands outside brackets and web addresses, or else the line's end."""
    note = _NOTE.search(_outside_brackets(line))
    return note.start() if note else len(line)


def _outside_brackets(line: str) -> str:
    return _BRACKETS.sub(lambda found: "_" * len(found[0]), line)


@dataclass
class _Reader:
    names: Names
    tags: Tags = field(default_factory=Tags)
    complaints: list[str] = field(default_factory=list)
    # Whether the line is written as StoryDiffusion takes it, with [Pip] or [NC].
    bracketed_names: bool = False
    strangers: list[str] = field(default_factory=list)

    def replace(self, found: re.Match[str]) -> str:
        """Records a tag. Returns what takes its place in the prompt."""
        keyword, value = keyword_of(tidy(found[1]))
        inside = plain(found[1])
        if keyword == "caption":
            self._add_caption(value)
        elif (said := SAYS.fullmatch(tidy(found[1]))) and (speakers := self.names.called(plain(said[1]))):
            self._add_speech(speakers, said[2])
        elif self._read_worded(inside) or self._read(inside.replace("_", " ")):
            self.bracketed_names |= keyword == "nc"
        elif (places := self._places_in(inside)) and not _LEADS_IN.search(found.string[: found.start()][-12:]):
            self.tags.present += [name for name in places if name not in self.tags.present]
        elif named := self.names.called(inside):
            self.bracketed_names = True
            before, after = found.string[: found.start()][-1:], found.string[found.end() :][:1]
            return " " * before.isalnum() + listed(named) + " " * (after.isalnum() or after == "[")
        elif not all(map(self._read, _JOINT.split(inside))):
            if not (complaint := complaint_about(inside, self.names)):
                self.strangers += [inside] * inside.istitle()
                return found[0]
            self.complaints.append(complaint)
        return " "

    def unwrap(self, found: re.Match[str]) -> str:
        named = self.names.called(found[found.lastindex or 0])
        return listed(named) if named else found[0]

    def without_caption(self, line: str) -> str:
        """Takes a `#` caption off the line. Without bracketed names, the `#` must start a word."""
        starts = (found.start() for found in _HASH.finditer(_outside_brackets(line)))
        start = next((at for at in starts if self.bracketed_names or line[at - 1 : at] == " "), None)
        if start is None or (not self.bracketed_names and _is_no_caption(line[start:])):
            return line
        self._add_caption(tidy(line[start + 1 :]))
        return line[:start]

    def check_other_brackets(self, text: str) -> None:
        for name in (stranger for stranger in self.strangers if self.bracketed_names and f"[{stranger}]" in text):
            self.complaints.append(f"has [{name}], who is not in the cast, so add a Character or drop the brackets.")
        for found in _UNPAIRED.finditer(_BRACKETS.sub("", text)):
            if complaint_about((found[1] or found[2] or "").strip(), self.names):
                mend = "is never closed, so add its ]" if found[2] is None else "is never opened, so add its ["
                self.complaints.append(f"has {found[0][:30].strip()}, which {mend} on the same line.")
        for found in _OTHER_BRACKETS.finditer(text):
            keyword, value = keyword_of(found[1])
            reads = all(map(_Reader(self.names)._read, _JOINT.split(found[1]))) and keyword not in ("with", "nc")
            if (reads and not _ALSO_A_PROMPT.search(found[1])) or (keyword == "caption" and value):
                mend = f"write [{found[1]}], or drop the brackets"
                self.complaints.append(f"has {found[0]}, but a tag takes square brackets, so {mend}.")

    def _add_caption(self, text: str) -> None:
        self.tags.caption = text if self.tags.caption is None else f"{self.tags.caption} {text}"

    def _add_speech(self, speakers: list[str], text: str) -> None:
        if len(speakers) > 1 or not text:
            self.complaints.append(f"needs one speaker and some words in a tag, so write [{speakers[0]} says Hello].")
        # A balloon needs no quotation marks.
        self.tags.speech.append((speakers[0], quoted[1] if (quoted := _QUOTED.fullmatch(text)) else text))

    def _add_negative(self, text: str) -> None:
        self.complaints += foreign_syntax(text)
        if not (text := text.strip(" ,")):
            self.complaints.append("has [negative] with no words, so add what must not be drawn.")
        if name := self._name_in(text):
            self.complaints.append(
                f"has {name} in its [negative], and the model knows no names, so give that tag its own brackets, and "
                "describe what must not be drawn."
            )
        self.tags.negative = ", ".join(filter(None, [self.tags.negative, text]))

    def _name_in(self, words: str) -> str | None:
        """The first name in a tag's free text. A place's name is a plain word in `School uniform`, and in capitals."""
        for mention in self.names.find(words):
            after = words[mention.span[1] :]
            is_plain = mention.characters[0].is_place and (words.isupper() or re.match(r" \w", after))
            if not (mention.lower_case or mention.unsure or is_plain):
                return mention.name
        return None

    def _places_in(self, inside: str) -> list[str]:
        named = self.names.called(_WITHIN.sub("", inside))
        return named if all(character.is_place for character in self.names.cast if character.name in named) else []

    def _read_worded(self, inside: str) -> bool:
        """Reads brackets with an outfit or a negative, whose own words run on to the next tag."""
        tags: list[str] = []
        for piece in re.split(" ?[,;] ?", inside):
            runs_on = tags and self._is_worded(tags[-1]) and not self._is_worded(piece)
            if runs_on and not (" " in piece and _Reader(self.names)._read(piece)):
                tags[-1] += f", {piece}"
            else:
                tags.append(piece)
        tags = [inside] if self._is_worded(inside) and not self._is_worded(tags[0]) else tags
        if self.names.called(inside) or not any(map(self._is_worded, tags)):
            return False
        for tag in tags:
            if unwanted := _NEGATIVE.fullmatch(tag):
                self._add_negative(unwanted[1])
            elif not (self._read_outfit(tag) or self._read(tag)):
                self.complaints.append(f"has '{tag[:30]}' among its tags, which is none, so mend it or take it out.")
        return True

    def _is_worded(self, text: str) -> bool:
        return bool(_NEGATIVE.fullmatch(text) or ((worn := WEARS.fullmatch(text)) and self.names.called(worn[1])))

    def _read_outfit(self, inside: str) -> bool:
        if not (worn := WEARS.fullmatch(inside)) or not (named := self.names.called(worn[1])):
            return False
        outfit = read_outfit(worn[2])
        self.complaints += foreign_syntax(outfit)
        if not worn[2].strip(' .,"') or _NO_CLOTHES.search(outfit) or self._name_in(outfit):
            self.complaints.append(
                f"needs just the clothes after 'wears', so write [{named[0]} wears a yellow raincoat], and give any "
                "other tag its own brackets."
            )
        for name in named:
            if outfit_key(self.tags.outfits.setdefault(name, outfit)) != outfit_key(outfit):
                self.complaints.append(f"dresses {name} twice, so put all the clothes in one tag.")
        return True

    def _read(self, inside: str) -> bool:
        (keyword, value), tags = keyword_of(inside), self.tags
        named = self.names.called(re.sub("(?i)^for ", "", value))
        lists = {"with": tags.present, "no": tags.absent, "anchor": tags.anchor_for, "look": tags.look}
        if keyword in lists and named:
            lists[keyword] += [name for name in dict.fromkeys(named) if name not in lists[keyword]]
        elif keyword == "anchor" and not value:
            tags.anchor = True
        elif keyword == "keep" and not value and not self.names.called(inside):
            tags.keep = True
        elif keyword in ("nobody", "nc") and not value and not self.names.called(inside):
            tags.nobody = True
        elif keyword == "seed" and re.fullmatch(r"\d{1,20}", value) and int(value) <= limits.SEED:
            self.complaints += ["has two seeds, so remove one."] * (tags.seed not in (None, int(value)))
            tags.seed = int(value)
        elif keyword == "take" and re.fullmatch(r"\d{1,10}", value) and int(value) <= limits.TAKE:
            self.complaints += ["has two takes, so remove one."] * (tags.take not in (0, int(value)))
            tags.take = int(value)
        elif keyword == "size" and (sides := SIZE.fullmatch(value)):
            self._set_size(int(sides[1]), int(sides[2]))
        elif (near := _CLOSE_UP.fullmatch(inside)) and (named := self.names.called(near[1] or near[2])):
            tags.close += [name for name in dict.fromkeys(named) if name not in tags.close]
        elif (placing := _PLACING.fullmatch(inside)) and (named := self.names.called(placing[1])):
            for name in named:
                self._place(name, Position.read(placing[2]))
        else:
            return self._read_outfit(inside)
        return True

    def _set_size(self, width: int, height: int) -> None:
        self.complaints += ["has two sizes, so remove one."] * (self.tags.size not in (None, (width, height)))
        self.complaints += (
            f"has a [size] whose {side} {complaint}" for side, complaint in size_complaints(width, height)
        )
        self.tags.size = width, height

    def _place(self, name: str, position: Position) -> None:
        earlier = self.tags.positions.get(name, Position())
        if any(old and new and old != new for old, new in zip(earlier, position, strict=True)):
            self.complaints.append(f"places {name} twice, so remove one tag.")
        self.tags.positions[name] = Position(position.across or earlier.across, position.depth or earlier.depth)

    def check_positions(self) -> None:
        for (first, position), (second, other) in itertools.combinations(self.tags.positions.items(), 2):
            if position.across and position.across == other.across and position.is_level_with(other):
                self.complaints.append(
                    f"gives {first} and {second} the same place, so move one: {listed(ACROSS, 'or')}. Or put one in "
                    "the foreground and one in the background."
                )


def size_complaints(width: int, height: int) -> Iterator[tuple[str, str]]:
    """Yields (side, complaint) for a width or a height that cannot be drawn."""
    low, high = limits.SIDES
    for name, side in (("width", width), ("height", height)):
        if not low <= side <= high:
            yield name, f"is {side}, so set it from {low} to {high}."
        elif side % 8:
            mend = f"set it to {side // 8 * 8} or {side // 8 * 8 + 8}"
            yield name, f"is {side}, but pictures are drawn in steps of 8 pixels, so {mend}."


def _is_no_caption(text: str) -> bool:
    """Whether the `#` starts something else, as in `#ink #cute`, `#ink, muted` or `# 4`."""
    return bool(re.match(r"#\S+,|# \d+\b(?! \w)", text)) or all(word[0] == "#" for word in text.split())
