"""Defines what each shipped workflow holds. `run.py workflows` writes them out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from . import presets
from .canvas import Canvas
from .parts import BO, DUET, FITTED, HOW, OUTING, PIP, SEQUEL, SOLO, TALK, Book, kontext
from .revising import detail_pages, whole_book


def story(canvas: Canvas, note: str, preset: presets.Preset = presets.DEFAULTS, **sampling: Any) -> None:
    book = Book(canvas, f"{note}\n\n{HOW}")
    prompts = book.write(SOLO, PIP)
    book.patch(preset)
    book.finish(prompts[0], prompts[1], cutoff_percent=preset.cutoff_percent, **sampling)


def two_characters(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "Two characters, each with a look of their own. Where they share a page, place them with "
        f"`[Pip left]`.\n\nLink the sampler's masks to Story Sheet to see who is where.\n\n{HOW}",
    )
    prompts = book.write(DUET, PIP, BO)
    book.patch()
    book.finish(prompts[0], prompts[1])


def comic(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "A comic. `[Pip says Any text]` is a balloon, which the masks keep off the figures. Print Book also makes "
        f"storyboards.\n\n{HOW}",
    )
    prompts = book.write(TALK, PIP, BO)
    book.patch()
    canvas.group("Draw")
    drawn = book.sample(prompts[0], prompts[1])
    pages = book.decode(drawn)
    book.portraits(drawn)
    canvas.group("Results", 460)
    book.save(pages, prompts[0])
    canvas.group("The comic", 460)
    canvas.add(
        "SamecastPrintBook", images=pages, positive=prompts[0], masks=drawn[1], title="Pip and Bo", layout="comic"
    )


def outfits_and_places(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "A change of clothes, a close-up, a place that comes back, and three friends on a wide page.\n\nTo give Pip a "
        f"LoRA, choose it in *Pip's LoRA*, select that node and press Ctrl+M.\n\n{HOW}",
    )
    lora = canvas.add("CreateHookLora", "Pip's LoRA", lora_name="pip.safetensors")
    lora.mute()
    prompts = book.write(
        OUTING,
        {**PIP, "description": "a small cat", "outfit": "a long scarf", "hooks": lora},
        BO,
        {"name": "Boo", "description": "a shy ghost", "subject": "ghost"},
        {"name": "Wood", "description": "a quiet forest with tall pines"},
    )
    book.patch()
    book.finish(prompts[0], prompts[1])


def flux_kontext(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "A story on a model that reads reference pictures. The portrait is drawn first, and each page is "
        "given it. For Flux 2 or Qwen-Image-Edit, change the loaders and use that model's usual steps and cfg.\n\nWe "
        "have not run this on the real models, so look at a few pages before a whole book.",
        kontext,
    )
    prompts = book.write(SOLO, PIP)
    book.patch(presets.Preset({"SharedAttention": {}}))
    guided = canvas.add("FluxGuidance", conditioning=prompts[0], guidance=2.5)
    book.finish(guided[0], prompts[1], steps=20, cfg=1.0, scheduler="simple")


def from_pictures(canvas: Canvas, note: str, pages: str, *characters: dict[str, Any]) -> None:
    book = Book(canvas, f"{note}\n\n{HOW}")
    canvas.group("Your pictures", 280)
    prompts = book.write(pages, *({**who, **book.picture(f"Picture of {who['name']}")} for who in characters))
    book.patch()
    book.finish(prompts[0], prompts[1])


def lock_the_cast(canvas: Canvas) -> None:
    book = Book(
        canvas,
        "Saves each character's portrait in `samecast/cast`, in the cast's order. Load them in the *second book* "
        f"workflow, and the looks no longer depend on the seed, the style or the sampler.\n\n{HOW}",
    )
    prompts = book.write(DUET, PIP, BO)
    book.patch()
    saver = {"kind": "SaveImage", "title": "Save portraits", "filename_prefix": "samecast/cast/portrait"}
    book.finish(prompts[0], prompts[1], saver)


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
        book.model = book.loader[0]
        book.patch(preset, heading)
        pages[heading] = book.sample(prompts[0], prompts[1], seed=seed, cutoff_percent=preset.cutoff_percent)
    canvas.group("Lay out", 240)
    pages = {heading: book.decode(drawn) for heading, drawn in pages.items()}
    sheet, *rows = (
        canvas.add("SamecastStorySheet", images=images, positive=prompts[0], heading=heading)
        for heading, images in pages.items()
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
    "outfits_and_places": outfits_and_places,
    "flux_kontext": flux_kontext,
    "from_my_picture": lambda canvas: from_pictures(
        canvas, "Load a picture of your character, of any size. A cut-out or a painted mask helps.", SOLO, PIP
    ),
    "lock_the_cast": lock_the_cast,
    "second_book": lambda canvas: from_pictures(
        canvas, "A new story with the same cast: load the portraits that *lock the cast* saved.", SEQUEL, PIP, BO
    ),
    "comic": comic,
    "book": whole_book,
    "detail_pages": detail_pages,
    "controlnet_poses": controlnet_poses,
}


def build(name: str, definitions: dict[str, Any]) -> dict[str, Any]:
    canvas = Canvas(name, definitions)
    RECIPES[name](canvas)
    return canvas.document()
