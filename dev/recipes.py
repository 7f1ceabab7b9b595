"""What each shipped workflow holds. `run.py workflows` writes them out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from . import presets
from .canvas import Canvas, Output, Placed

STYLE = "children's book illustration, watercolour"
PIP = {"name": "Pip", "description": "a small cat with a long scarf", "subject": "cat"}
BO = {"name": "Bo", "description": "a round tin robot", "subject": "robot"}
SOLO = """\
Pip wakes up in the forest [caption Pip woke early.]
Pip crosses the desert [caption The desert was wide.]
Pip plays in the snow [caption The snow was deep.]
Pip sits by the sea [caption The sea was calm.]
Pip comes home to the city [caption Home at last.]"""
DUET = """\
Pip wakes up in the forest
Bo waits in the city
Pip and Bo cross the desert [Pip left] [Bo right]
Pip and Bo play in the snow [Bo left] [Pip right]
Pip and Bo sit by the sea"""
SEQUEL = """\
Bo gets lost in the snow
Pip searches the forest
Pip and Bo meet in the city [Pip left] [Bo right]"""
FITTED = (
    "Fitted Steps takes the place of the sampler's steps, sampler and scheduler. The first run also fits them to your "
    "checkpoint, which takes as long as about 12 plain pages. Later runs reuse the fit."
)
HOW = "Choose your SDXL checkpoint, describe the characters, and write one page a line."


class Book:
    """The parts that the workflows have in common."""

    def __init__(self, canvas: Canvas, note: str) -> None:
        self.canvas = canvas
        canvas.group("Start")
        canvas.note(note)
        self.loader = canvas.add("CheckpointLoaderSimple", ckpt_name="sd_xl_base_1.0.safetensors")
        self.negative = canvas.add("CLIPTextEncode", "Negative", clip=self.loader[1], text="blurry, text, watermark")
        self.model = self.loader

    def cast(self, *characters: dict[str, Any]) -> Placed:
        last: dict[str, Placed] = {}
        for character in characters:
            last = {"cast": self.canvas.add("SamecastCharacter", **character, **last)}
        return last["cast"]

    def prompts(self, cast: Placed, pages: str, title: str | None = None) -> Placed:
        return self.canvas.add("SamecastStoryPrompts", title, clip=self.loader[1], cast=cast, style=STYLE, pages=pages)

    def write(self, pages: str, *characters: dict[str, Any]) -> Placed:
        self.canvas.group("Cast", 280)
        cast = self.cast(*characters)
        self.canvas.group("Story", 440)
        return self.prompts(cast, pages)

    def picture(self, title: str) -> dict[str, Output]:
        loaded = self.canvas.add("LoadImage", title, image="example.png")
        encoded = self.canvas.add("VAEEncode", pixels=loaded, vae=self.loader[2])
        return {"reference": encoded[0], "reference_mask": loaded[1]}

    def patch(self, preset: presets.Preset = presets.DEFAULTS, title: str = "Patches") -> None:
        self.canvas.group(title, 280)
        for node, inputs in preset.patches.items():
            encoder = {"clip": self.loader[1]} if node == "FittedSteps" else {}
            self.model = self.canvas.add(f"Samecast{node}", model=self.model, **encoder, **inputs)

    def sample(self, positive: Output, latent: Output, title: str | None = None, **inputs: Any) -> Placed:
        inputs = {"model": self.model, "negative": self.negative, "seed": 1, **inputs}
        return self.canvas.add("SamecastAdaptiveCFGSampler", title, positive=positive, latent_image=latent, **inputs)

    def decode(self, latent: Placed) -> Placed:
        return self.canvas.add("VAEDecode", samples=latent, vae=self.loader[2])

    def finish(self, positive: Output, latent: Output, **inputs: Any) -> None:
        self.canvas.group("Draw")
        drawn = self.sample(positive, latent, **inputs)
        self.canvas.group("Lay out", 240)
        pages = self.decode(drawn)
        sheet = self.canvas.add("SamecastStorySheet", images=pages, positive=positive)
        self.canvas.group("Results", 460)
        self.canvas.add("SaveImage", "Save sheet", images=sheet, filename_prefix="samecast/sheet")
        self.canvas.add("SaveImage", "Save pages", images=pages, filename_prefix="samecast/page")


def story(canvas: Canvas, note: str, preset: presets.Preset = presets.DEFAULTS, **sampling: Any) -> None:
    book = Book(canvas, f"{note}\n\n{HOW}")
    prompts = book.write(SOLO, PIP)
    book.patch(preset)
    book.finish(prompts[0], prompts[1], cutoff_percent=preset.cutoff_percent, **sampling)


def two_characters(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "Two characters, each with a look of their own. Give each a page alone if you can, and place them with "
        f"`[Pip left]`.\n\nLink the sampler's masks to Story Sheet to see who is where.\n\n{HOW}",
    )
    prompts = book.write(DUET, PIP, BO)
    book.patch()
    book.finish(prompts[0], prompts[1])


def from_pictures(canvas: Canvas, note: str, pages: str, *characters: dict[str, Any]) -> None:
    book = Book(canvas, f"{note}\n\n{HOW}")
    canvas.group("Your pictures", 280)
    prompts = book.write(pages, *({**own, **book.picture(f"Picture of {own['name']}")} for own in characters))
    book.patch()
    book.finish(prompts[0], prompts[1])


def lock_the_cast(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "Draws a portrait of each character, then uses it as their reference, so that editing any page changes no "
        "one. Change the portraits' seed until you like them.\n\nThe portraits are saved: load them in the "
        f"*second book* workflow.\n\n{HOW}",
    )
    canvas.group("Cast", 280)
    characters = [
        {
            **own,
            "description": canvas.add("PrimitiveStringMultiline", f"{own['name']}'s look", value=own["description"]),
        }
        for own in (PIP, BO)
    ]
    cast = book.cast(*characters)
    canvas.group("Portraits", 360)
    sitting = book.prompts(cast, "Pip stands in the snow, full length\nBo stands in the snow, full length", "Sitting")
    portraits = book.sample(sitting[0], sitting[1], "Draw portraits")
    canvas.group("Locked cast", 280)
    canvas.add("SaveImage", "Save portraits", images=book.decode(portraits), filename_prefix="samecast/portrait")
    views = [canvas.add("LatentFromBatch", samples=portraits, batch_index=index) for index in range(len(characters))]
    locked = book.cast(*({**own, "reference": view} for own, view in zip(characters, views, strict=True)))
    canvas.group("Story", 440)
    prompts = book.prompts(locked, DUET)
    book.patch()
    book.finish(prompts[0], prompts[1])


def redraw_a_page(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "Draws only the pages that you pick. Paste in your book's cast and story, and keep its seed and settings."
        "\n\nWith `variation` 0 a page is as it was in the book. Each other number is another take; to keep one, "
        "copy its seed from the report into the line as `[seed 123]`.",
    )
    prompts = book.write(SOLO, PIP)
    picked = canvas.add("SamecastPickPages", positive=prompts[0], latent=prompts[1], pages="4", variation=1)
    book.patch()
    book.finish(picked[0], picked[1])


def upscale(canvas: Canvas) -> None:
    book = Book(canvas, f"Draws the book, then redraws it half as large again for print.\n\n{HOW}")
    prompts = book.write(SOLO, PIP)
    book.patch()
    canvas.group("Draft")
    draft = book.decode(book.sample(prompts[0], prompts[1], "Draw the draft"))
    larger = canvas.add("ImageScaleBy", image=draft, upscale_method="lanczos", scale_by=1.5)
    book.finish(prompts[0], canvas.add("VAEEncode", pixels=larger, vae=book.loader[2])[0], denoise=0.35)


def inpaint_a_page(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "Repaints part of one page and keeps its characters. Run it once for the draft. Then load the page into "
        "*Painted page*, paint over the part in the mask editor, pick that page and run again.",
    )
    prompts = book.write(SOLO, PIP)
    book.patch()
    canvas.group("Draft")
    draft = book.sample(prompts[0], prompts[1], "Draw the draft")
    canvas.add("SaveImage", "Save draft", images=book.decode(draft), filename_prefix="samecast/draft")
    canvas.group("Repaint", 280)
    picked = canvas.add("SamecastPickPages", positive=prompts[0], latent=draft, pages="4", variation=1)
    painted = canvas.add("LoadImage", "Painted page", image="example.png")
    book.finish(picked[0], canvas.add("SetLatentNoiseMask", samples=picked[1], mask=painted[1])[0])


def controlnet_poses(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "One pose picture for each page, in order. One picture alone serves all pages. This also needs an SDXL "
        f"ControlNet that matches your pose pictures.\n\n{HOW}",
    )
    prompts = book.write("\n".join(SOLO.splitlines()[:2]), PIP)
    canvas.group("Poses", 280)
    first, second = (canvas.add("LoadImage", f"Pose for page {page}", image="example.png") for page in (1, 2))
    canvas.group("ControlNet", 280)
    controlled = canvas.add(
        "ControlNetApplyAdvanced",
        control_net=canvas.add("ControlNetLoader", control_net_name="controlnet-openpose-sdxl.safetensors"),
        image=canvas.add("ImageBatch", image1=first, image2=second),
        positive=prompts[0],
        negative=book.negative,
        strength=0.7,
    )
    book.patch()
    book.finish(controlled[0], prompts[1], negative=controlled[1])


def freqts_search(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "Tunes FreqTS on one page, then draws the story with the schedule that it found. Paste the schedule into "
        "FreqTS Selector to do without the search next time.",
    )
    prompts = book.write(SOLO, PIP)
    picked = canvas.add("SamecastPickPages", positive=prompts[0], latent=prompts[1])
    book.patch()
    canvas.group("Search")
    inputs = {"model": book.model, "positive": picked[0], "negative": book.negative, "latent_image": picked[1]}
    search = canvas.add("SamecastFreqTSSearch", seed=1, **inputs)
    canvas.add("PreviewImage", "Trials", images=search[1])
    book.model = canvas.add("SamecastFreqTS", model=book.model, schedule=search[0])
    book.finish(prompts[0], prompts[1])


def compare(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "Checks Samecast on your own checkpoint: one story, drawn four ways from the same seeds, on one sheet.\n\n"
        "Look for the same character on every page, and for poses and backgrounds as good as the first row's. If the "
        f"last row suits your checkpoint better, use its `strength` in your books.\n\n{HOW}",
    )
    prompts = book.write("\n".join(SOLO.splitlines()[:4]), PIP)
    seed = canvas.add("PrimitiveInt", "Seed", value=1)
    pages = {}
    for heading, preset in presets.COMPARISON.items():
        book.model = book.loader
        book.patch(preset, heading)
        pages[heading] = book.sample(prompts[0], prompts[1], seed=seed, cutoff_percent=preset.cutoff_percent)
    canvas.group("Lay out", 240)
    pages = {heading: book.decode(drawn) for heading, drawn in pages.items()}
    sheet, *rows = (
        canvas.add("SamecastStorySheet", images=own, positive=prompts[0], heading=heading)
        for heading, own in pages.items()
    )
    canvas.group("Join", 240)
    for row in rows:
        sheet = canvas.add("ImageStitch", image1=sheet, image2=row, direction="down")
    canvas.group("Results", 460)
    canvas.add("SaveImage", "Save sheet", images=sheet, filename_prefix="samecast/comparison")
    canvas.add("SaveImage", "Save pages", images=pages["Samecast"], filename_prefix="samecast/page")


RECIPES: dict[str, Callable[[Canvas], None]] = {
    "story": partial(story, note="The same character on every page. Keep the seed fixed while you edit."),
    "balanced": partial(story, note=f"A story in 16 fitted steps.\n\n{FITTED}", preset=presets.BALANCED),
    "fast": partial(story, note=f"A story in 12 fitted steps.\n\n{FITTED}", preset=presets.FAST),
    "paper_recipe": partial(
        story,
        note="Kwon et al.'s recipe: all-to-all sharing, mask dropout, token pruning and the guidance cut.",
        preset=presets.PAPER,
        steps=50,
        sampler_name="ddim",
        scheduler="ddim_uniform",
    ),
    "both_papers": partial(
        story, note="Sharing with Token Pruning, FreqTS and the guidance cut.", preset=presets.BOTH_PAPERS, steps=50
    ),
    "freqts_search": freqts_search,
    "compare": compare,
    "two_characters": two_characters,
    "from_my_picture": lambda canvas: from_pictures(
        canvas, "Load a picture of your character, of any size. A cut-out or a painted mask helps.", SOLO, PIP
    ),
    "lock_the_cast": lock_the_cast,
    "second_book": lambda canvas: from_pictures(
        canvas, "A new story with the same cast: load the portraits that *lock the cast* saved.", SEQUEL, PIP, BO
    ),
    "redraw_a_page": redraw_a_page,
    "upscale": upscale,
    "inpaint_a_page": inpaint_a_page,
    "controlnet_poses": controlnet_poses,
}


def build(name: str, definitions: dict[str, Any]) -> dict[str, Any]:
    canvas = Canvas(definitions)
    RECIPES[name](canvas)
    return canvas.document()
