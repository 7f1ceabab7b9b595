"""Builds the parts that the shipped workflows have in common."""

from __future__ import annotations

from collections.abc import Callable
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
TALK = """\
Pip wakes up in the forest [caption One morning...] [Pip says Where is Bo?]
Bo waits in the city [Bo says Pip is late again.]
Pip and Bo cross the desert [Pip left] [Bo right] [Pip says Is it far?] [Bo says Not very.]
Pip and Bo play in the snow [Bo left] [Pip right] [Pip says This is not the sea!]
Pip and Bo sit by the sea [Pip left] [Bo right] [Bo says This is.] [Pip says Good.]
Pip sleeps in the city [caption The end.]"""
SEQUEL = """\
Bo gets lost in the snow
Pip searches the forest
Pip and Bo meet in the city [Pip left] [Bo right]"""
FITTED = (
    "Fitted Steps takes the place of the sampler's steps, sampler and scheduler. The first run also fits them to your "
    "checkpoint, which takes as long as about 12 plain pages. Later runs reuse the fit."
)
HOW = (
    "Choose your SDXL checkpoint, describe the characters, and write one page a line. For another look, change the "
    "Character's `take`."
)


# The model, the text encoder and the VAE.
Loaded = tuple[Output, Output, Output]


def checkpoint(canvas: Canvas) -> Loaded:
    loader = canvas.add("CheckpointLoaderSimple", ckpt_name="sd_xl_base_1.0.safetensors")
    return loader[0], loader[1], loader[2]


def kontext(canvas: Canvas) -> Loaded:
    model = canvas.add("UNETLoader", unet_name="flux1-dev-kontext_fp8_scaled.safetensors")
    encoders = {"clip_name1": "clip_l.safetensors", "clip_name2": "t5xxl_fp8_e4m3fn_scaled.safetensors"}
    clip = canvas.add("DualCLIPLoader", type="flux", **encoders)
    return model[0], clip[0], canvas.add("VAELoader", vae_name="ae.safetensors")[0]


class Book:
    def __init__(self, canvas: Canvas, note: str, load: Callable[[Canvas], Loaded] = checkpoint) -> None:
        self.canvas, self.name = canvas, f"samecast/{canvas.name}"
        canvas.group("Start")
        canvas.note(note)
        self.loader = load(canvas)
        self.negative = canvas.add("CLIPTextEncode", "Negative", clip=self.loader[1], text="blurry, text, watermark")
        self.model: Output | Placed = self.loader[0]

    def write(self, pages: str, *characters: dict[str, Any]) -> Placed:
        self.canvas.group("Cast", 280)
        last: dict[str, Placed] = {}
        for character in characters:
            kind = "SamecastLoadCast" if "book" in character else "SamecastCharacter"
            last = {"cast": self.canvas.add(kind, **character, **last)}
        self.canvas.group("Story", 440)
        return self.canvas.add("SamecastStoryPrompts", clip=self.loader[1], style=STYLE, pages=pages, **last)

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
        """Adds a sampler, and the nodes that show its portraits, lay its pages out and save them."""
        self.canvas.group("Draw")
        drawn = self.sample(positive, latent, **inputs)
        self.canvas.group("The looks", 300)
        decoded = self.canvas.add("VAEDecode", "Decode portraits", samples=drawn[3], vae=self.loader[2])
        self.canvas.add("PreviewImage", "Portraits", images=decoded)
        self.canvas.group("Lay out", 240)
        pages = self.decode(drawn)
        sheet = self.canvas.add("SamecastStorySheet", images=pages, positive=positive)
        self.canvas.group("Results", 460)
        self.canvas.add("SamecastSavePages", "Save pages", images=pages, positive=positive, book=self.name)
        self.canvas.add("SaveImage", "Save sheet", images=sheet, filename_prefix="samecast/sheet")

    def draw(self, positive: Output, **inputs: Any) -> Placed:
        self.canvas.group("Draw", 420)
        return self.into_folder("SamecastDrawBook", None, positive, book=self.name, **inputs)

    def into_folder(self, kind: str, title: str | None, positive: Output, **inputs: Any) -> Placed:
        inputs = {"model": self.model, "negative": self.negative, "vae": self.loader[2], "seed": 1, **inputs}
        return self.canvas.add(kind, title, positive=positive, **inputs)

    def print(self, positive: Output, book: Placed, **inputs: Any) -> None:
        self.canvas.group("Print", 420)
        self.canvas.add("SamecastPrintBook", positive=positive, book=book, **inputs)
