"""Defines the shipped workflows that revise a saved book."""

from __future__ import annotations

from typing import Any

from .canvas import Canvas, Placed
from .parts import HOW, PIP, SOLO, Book

_TAKES = (1, 2, 3)
# Past the usual takes, whose noise would paint the same thing again.
_FIRST_TRY = 10
# Half as large again as 1024 by 1024, in the host's megapixels.
_UPSCALED = 2.25
# 8.5 inches and the bleed, at 300 dpi.
_PRINTED_HEIGHT = 2625


def whole_book(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "From a draft to a finished folder. Edit the story and run: only what changed is drawn.\n\nFurther right are "
        "**Takes**, **Repaint**, **Upscale** and **Print**. Each ends in a muted node. To use one, select it and press "
        f"Ctrl+M, and mute *Save pages* and *Portraits* in the same way.\n\n{HOW}",
    )
    name = canvas.add("PrimitiveString", "The book's folder", value="my book")
    prompts = book.write(SOLO, PIP)
    book.patch()
    canvas.group("For every sampler", 240)
    settings = {
        "seed": canvas.add("PrimitiveInt", "Seed", value=1),
        "steps": canvas.add("PrimitiveInt", "Steps", value=30),
        "cfg": canvas.add("PrimitiveFloat", "cfg", value=5.0),
    }
    canvas.group("Draw")
    sampled = book.sample(prompts[0], prompts[1], "Draw the book", **settings)
    drawn = book.decode(sampled)
    book.portraits(sampled)
    canvas.group("The book", 460)
    book.save(drawn, prompts[0], book=name)
    _takes(book, prompts, settings)
    _repaint(book, prompts, name, settings)
    _upscale(book, prompts, name, settings)
    _print(book, prompts, name)


def _takes(book: Book, prompts: Placed, settings: dict[str, Any]) -> None:
    canvas = book.canvas
    canvas.group("Takes", 280)
    canvas.note(
        "Other takes of one page. To keep one, click *Keep take* on its sampler, or add `[take 2]` to the line."
    )
    page = canvas.add("PrimitiveString", "The page", value="4")
    inputs = {"positive": prompts[0], "latent": prompts[1], "pages": page}
    picks = [canvas.add("SamecastPickPages", f"Pick take {take}", variation=take, **inputs) for take in _TAKES]
    sheets = []
    for take, picked in zip(_TAKES, picks, strict=True):
        canvas.group(f"Take {take}")
        drawn = book.decode(book.sample(picked[0], picked[1], f"Draw take {take}", **settings))
        sheets.append(canvas.add("SamecastStorySheet", images=drawn, positive=picked[0]))
    canvas.group("Compare the takes", 460)
    row, *others = sheets
    for sheet in others:
        row = canvas.add("ImageStitch", image1=row, image2=sheet)
    canvas.add("PreviewImage", "Show the takes", images=row).mute()


def _saved(book: Book, prompts: Placed, name: Placed, title: str, **picking: Any) -> Placed:
    picked = book.canvas.add("SamecastPickPages", title, positive=prompts[0], latent=prompts[1], **picking)
    return book.canvas.add("SamecastLoadPages", positive=picked[0], book=name, vae=book.loader[2])


def _repaint(book: Book, prompts: Placed, name: Placed, settings: dict[str, Any]) -> None:
    canvas = book.canvas
    canvas.group("Repaint", 280)
    canvas.note(
        "Pick a saved page. Load its file into *Painted page*, and paint over the part in the mask editor. For another "
        "try, change `variation`."
    )
    saved = _saved(book, prompts, name, "Page to repaint", pages="4", variation=_FIRST_TRY)
    painted = canvas.add("LoadImage", "Painted page", image="example.png")
    canvas.group("Draw the part")
    latent = canvas.add("VAEEncode", pixels=saved, vae=book.loader[2])
    latent = canvas.add("SetLatentNoiseMask", samples=latent, mask=painted[1])
    drawn = book.decode(book.sample(saved[1], latent[0], "Repaint", **settings))
    canvas.group("The repainted page", 460)
    page = canvas.add("ImageCompositeMasked", destination=saved, source=drawn, mask=painted[1], resize_source=True)
    book.save(page, saved[1], "Save the repaint", name).mute()


def _upscale(book: Book, prompts: Placed, name: Placed, settings: dict[str, Any]) -> None:
    canvas = book.canvas
    canvas.group("Upscale", 280)
    canvas.note("Redraws the picked pages of the saved book half as large again, with their repaints.")
    saved = _saved(book, prompts, name, "Pages to upscale", pages="1-")
    larger = canvas.add("ImageScaleToTotalPixels", image=saved, upscale_method="lanczos", megapixels=_UPSCALED)
    latent = canvas.add("VAEEncode", pixels=larger, vae=book.loader[2])
    canvas.group("Draw them larger")
    drawn = book.decode(book.sample(saved[1], latent[0], "Upscale", denoise=0.35, **settings))
    canvas.group("The upscaled pages", 460)
    book.save(drawn, saved[1], "Save the upscale", name).mute()


def _print(book: Book, prompts: Placed, name: Placed) -> None:
    canvas = book.canvas
    canvas.group("Print", 280)
    canvas.note(
        "Enlarges the saved book to 300 dpi at 8.5 inches square, with bleed. Upscale it first, since enlarging adds "
        "no detail. If you have an upscale model, put it after Load Pages."
    )
    saved = canvas.add("SamecastLoadPages", positive=prompts[0], book=name)
    # A width of 0 keeps each page's shape, so that a spread stays one.
    larger = canvas.add("ImageScale", image=saved, upscale_method="lanczos", width=0, height=_PRINTED_HEIGHT)
    canvas.group("The printed book", 460)
    canvas.add("SamecastPrintBook", "Print the book", images=larger, positive=prompts[0], title="Pip's Journey").mute()


def detail_pages(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "Gives each page of a saved book, with its own prompt, to a node that samples one picture or crop at a time. "
        "Paste in your book's cast, story and folder.\n\nPut your face detailer or tiled upscaler in place of the "
        "group *Your detailer*, and give it the checkpoint's own model.",
    )
    name = canvas.add("PrimitiveString", "The book's folder", value="my book")
    prompts = book.write(SOLO, PIP)
    canvas.group("Pages", 280)
    saved = _saved(book, prompts, name, "Pages to detail", pages="1-")
    each = canvas.add("SamecastPagePrompts", images=saved, positive=saved[1])
    canvas.group("Your detailer")
    latent = canvas.add("VAEEncode", pixels=each, vae=book.loader[2])
    inputs = {"model": book.loader[0], "positive": each[1], "negative": book.negative, "latent_image": latent}
    drawn = book.decode(canvas.add("KSampler", seed=1, cfg=5.0, denoise=0.25, **inputs))
    canvas.group("Results", 460)
    book.save(drawn, saved[1], book=name)
