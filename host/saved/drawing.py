"""Drawing the pages that a book's folder lacks, and saving each as soon as it is finished."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...core.book.pictures import Picture
from ...core.cache import Drawing
from ...core.errors import SamecastError
from ...core.output.report import write_report
from ...core.output.result import Result
from ...core.saved.contents import Contents, Entry
from ...core.saved.files import check_room
from ...core.saved.folder import Folder
from ...core.saved.keys import DRAW_BOOK, Settings
from ...core.saved.lines import line_keys
from ...core.saved.pictures import as_png
from ...core.saved.showing import by_cause, changes, contents_under, lacking, publish, publish_again
from ...core.saved.versions import Version
from ...core.story.ranges import page_list
from ..features.sharing import SharedAttention
from ..prompts import empty_latent, show_pages
from ..sampling.patch import features_of
from .hints import hints_by_line
from .storing import Save, Sources, data_of, decoded
from .tools import BYTES_A_PIXEL, Part, Tools

# A sampling holds the latents of all its pages, so a long book takes several.
_PAGES_A_SAMPLING = 64


def draw_book(folder: Folder, parts: Sequence[Part], tools: Tools) -> tuple[Contents, str, list[str]]:
    """Returns what was asked for, the report, and the fits that Fitted Steps used."""
    book, sharing = parts[0].book, features_of(tools.model).get(SharedAttention)
    wanted = sorted(index for part in parts for index in part.book.shown)
    settings = Settings(
        DRAW_BOOK,
        tools.graph.signature("model"),
        tools.signature(),
        tools.graph.signature("positive", "negative", "vae"),
        tools.sampling["seed"],
        sharing.anchors if sharing and sharing.strength else 0,
        bool(sharing and sharing.all_to_all),
    )
    with folder.locked:
        main = _contents(folder, parts, settings, hints := hints_by_line(parts, tools))
        # Another take is saved, but is not the book's page until its line says so.
        asked = Contents(folder, book, settings, {**main.hints, **hints}) if book.variation else main
        causes, notes = by_cause(asked.pages[index] for index in wanted), list(changes(main))
        missing = {number - 1 for numbers in causes.values() for number in numbers}
        check_room(folder.path, BYTES_A_PIXEL * sum(math.prod(book.size_of(index)) for index in missing), DRAW_BOOK)
        publish(main)
    lines = line_keys(book.story)
    if guided := [index + 1 for index in wanted if main.hints.get(lines[index]) and lines[index] not in hints]:
        notes.append(f"Another run guided {page_list(guided)}. To have them unguided, type them in pages for one run.")

    def save(picture: Picture, entry: Entry, drawing: Drawing) -> None:
        is_a_page = picture.index < book.story.count
        image = decoded(tools.vae, drawing.latent, f"{DRAW_BOOK}: {picture.label.lower()}")
        label = f"page-{picture.index + 1:03}" if is_a_page else "portrait"
        made = Version(label, image.size, [entry.key], names=picture.names)
        in_the_book = is_a_page and main.pages[picture.index].key == entry.key
        is_read = not is_a_page or bool(book.story.anchor_tags[picture.index])
        data, png = data_of(picture, drawing, is_read), as_png(image, tools.texts)
        with folder.locked:
            entry.version = folder.versions.add(made, png, data)
            folder.show({picture.index + 1: entry.version} if in_the_book else {})
        if picture.index in wanted and entry is asked.pages[picture.index]:
            tools.show(picture.index, entry.version)

    sources = Sources(asked, tools.vae, book.story, math.prod(book.size))
    try:
        results = [result for part in parts for result in _sampled(part, sources, save, tools)]
    finally:
        main = publish_again(main, book)
    if broken := [index + 1 for index in wanted if not asked.pages[index].version]:
        raise SamecastError(
            f"{DRAW_BOOK}: {page_list(broken)} turned to NaN or infinity, so lower cfg or the LoRA strengths, or run "
            "the model in bf16 or fp32. The other pages are saved."
        )
    report = (
        write_report(*results).splitlines() if missing else ["Nothing was drawn, because the folder has every page."]
    )
    report[1:1] = [f"{page_list(numbers).capitalize()}: {cause}." for cause, numbers in causes.items()] + notes
    if said := lacking(main.pages):
        report.append(f"In the book, {said}.")
    return asked, "\n".join(report), [result.fit for result in results]


def _contents(folder: Folder, parts: Sequence[Part], settings: Settings, hints: dict[str, str]) -> Contents:
    """The book as its story has it. Picked pages set their own hints, which hold wherever a later run has none."""
    book, record = replace(parts[0].book, variation=0), folder.record
    lines = line_keys(book.story)
    given = {lines[index] for part in parts for index in part.book.shown}
    is_picked = len(given) < book.story.count or parts[0].book.variation
    if not parts[0].book.variation:
        changed = given if is_picked else hints.keys()
        record.guided = {line: hint for line, hint in record.guided.items() if line not in changed}
        record.guided |= {line: hints[line] for line in given & hints.keys() if is_picked}
    others = {line for line in lines if line not in given or parts[0].book.variation}
    earlier = {line: record.hints.get(line, "") for line in others} if is_picked else record.guided
    contents = contents_under(folder, book, settings, hints | earlier)
    # A page that is yet to be drawn can have only the hints that this run was given.
    waiting = {line for line, entry in zip(lines, contents.pages, strict=False) if not entry.version}
    fitting = hints | {line: hint for line, hint in earlier.items() if line not in waiting}
    if any(fitting.get(line, "") != contents.hints.get(line, "") for line in lines):
        return contents_under(folder, book, settings, fitting)
    return contents


def _sampled(part: Part, sources: Sources, save: Save, tools: Tools) -> Iterator[Result]:
    pages = sources.contents.pages
    # An earlier sampling may have drawn one of them as its anchor.
    waiting = [index for index in part.book.shown if not pages[index].version]
    for start in range(0, len(waiting), _PAGES_A_SAMPLING):
        if shown := tuple(index for index in waiting[start:][:_PAGES_A_SAMPLING] if not pages[index].version):
            latent = empty_latent(len(shown), *part.book.size_of(shown[0]))
            positive = show_pages(part.positive, shown=shown)
            yield tools.sample(sources, save, positive, negative=part.negative, latent_image=latent)
