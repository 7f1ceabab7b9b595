"""Tests the real frontend, in a real browser.

The last test runs on a newer frontend too. With SAMECAST_NEWER_FRONTEND=1, they all do.
"""

import io
import os
import re
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from samecast.core.seeds import derive_seed
from samecast.core.speed.fitted.fit import FEWEST
from samecast.dev.browser import (
    NEWER_FRONTEND,
    chromium,
    close_other_tabs,
    load,
    newer_frontend,
    open_editor,
    open_window,
    set_option,
)
from samecast.dev.paths import WORKFLOWS
from samecast.dev.publish_workflows import on_miniature
from samecast.dev.server import running_server
from samecast.dev.workflow import MUTED, Workflow

pytestmark = pytest.mark.skipif(not chromium() and not os.environ.get("CI"), reason="Chromium is not installed")
expect.set_options(timeout=60_000)
SAMPLER, STORY = "SamecastAdaptiveCFGSampler", "SamecastStoryPrompts"
DRAW_BOOK = "SamecastDrawBook"
OUTLINE, REPORT = ".samecast-outline:visible", ".samecast-report:visible:has(button)"
ANSWER = ".samecast-pinned:visible"
UNFINISHED = "This report is from an earlier run: the last run did not finish."
BYPASSED = 4
CAT, ROBOT = "a small cat with a long scarf", "a round tin robot"
# These draw with Adaptive CFG Sampler, and not with Draw Book.
WITH_A_SAMPLER = Path(__file__).parent / "released" / "0.2.0" / "workflows"
TEMPLATES = sorted([*WORKFLOWS.glob("*.json"), *Path(__file__).parent.glob("released/*/workflows/*.json")])


@pytest.fixture(scope="module")
def newer_client():
    with running_server(flags=["--front-end-root", str(newer_frontend())]) as server:
        yield server


if os.environ.get("SAMECAST_NEWER_FRONTEND"):

    @pytest.fixture(scope="module")
    def client(newer_client):
        return newer_client


@pytest.fixture(scope="module")
def errors():
    logged = []
    yield logged
    assert [error for error in logged if "/extensions/samecast" in error or "/samecast/" in error] == []


@pytest.fixture(scope="module")
def editor(client, errors):
    with open_editor(client, errors) as window:
        yield window


@pytest.fixture
def page(editor):
    """All tests share one window, which slows down with each tab that is left open."""
    yield editor
    close_other_tabs(editor)


def as_queued(page):
    prompt = page.evaluate("async () => (await window.app.graphToPrompt()).output")
    return {key: {"class_type": node["class_type"], "inputs": node["inputs"]} for key, node in prompt.items()}


def story_box(page):
    return page.locator("textarea[placeholder=pages]:visible").or_(page.get_by_label("pages", exact=True))


def look_at(page, kind):
    """Brings a node into view, from inside its subgraph if it is in one."""
    page.evaluate(
        """kind => {
            const graphs = [app.rootGraph, ...app.rootGraph.subgraphs.values()];
            const node = graphs.flatMap(graph => graph.nodes).find(node => [node.type, node.title].includes(kind));
            const elsewhere = node.graph !== app.canvas.graph;
            if (elsewhere) app.canvas.setGraph(node.graph);
            // The editor sets a view of its own soon after a change of graph.
            return new Promise(done => setTimeout(() => {
                app.canvas.ds.scale = 1;
                app.canvas.ds.offset = [300 - node.pos[0], 150 - node.pos[1]];
                done(app.canvas.setDirty(true, true));
            }, elsewhere ? 300 : 0));
        }""",
        kind,
    )


def into_subgraph(page, *kinds):
    script = (
        "kinds => { app.rootGraph.convertToSubgraph(new Set(app.rootGraph.nodes.filter(n => kinds.includes(n.type)))) }"
    )
    page.evaluate(script, kinds)


def quick(client, name="story", folder=WITH_A_SAMPLER, **story):
    workflow = on_miniature(client, name, folder)
    workflow.set("SamecastSharedAttention", anchors=1)
    workflow.set("SamecastStoryPrompts", width=64, height=64, style="", **story)
    workflow.sample_with(steps=2)
    return workflow


def run(page, kind=SAMPLER):
    look_at(page, kind)
    page.evaluate("window.app.queuePrompt(0)")


@pytest.fixture(params=[False, True], ids=["classic", "nodes-2"])
def renderer(page, request):
    set_option(page, "Comfy.VueNodes.Enabled", request.param)
    yield
    set_option(page, "Comfy.VueNodes.Enabled", False)


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
def test_every_template_of_every_release_opens_whole_and_survives_saving(client, page, path):
    workflow = Workflow.read(path, client.definitions)
    load(page, workflow.document)
    assert (
        page.evaluate("window.app.graph.nodes.filter(node => !LiteGraph.registered_node_types[node.type]).length") == 0
    )
    assert as_queued(page) == workflow.prompt()
    saved = page.evaluate("JSON.parse(JSON.stringify(window.app.graph.serialize()))")
    assert Workflow(saved, client.definitions).prompt() == workflow.prompt()


def test_the_outline_follows_the_typing_and_shows_text_as_text(client, page):
    workflow = quick(client, "two_characters")
    workflow.set(workflow.nodes("SamecastCharacter")[1], name="<i>Bo</i>", pronouns="he")
    load(page, workflow.document)
    story_box(page).fill(
        "Pip runs\n\nHe meets Pip [anchor <i>Bo</i>]\nPipp naps\nPip <b>again\nPip <img src=x> {<b>|a}"
    )
    rows = page.locator(".samecast-outline:visible .samecast-page")
    expect(rows).to_have_text(
        [
            f"1Pip{CAT} runs",
            f"2<i>Bo</i>, Pipanchor for <i>Bo</i>{ROBOT} meets {CAT}",
            "3Line 4 says 'Pipp'; did you mean Pip? If not, add [nobody].",
            f"4Pip{CAT} <b>again",
            "5Line 6 offers a random choice, {<b>|a}, so keep just one of its options.",
        ]
    )
    assert page.locator(".samecast-panel :is(i, b, img)").count() == 0


def test_queueing_shows_the_report_and_pins_and_a_png_restores_it(client, page, tmp_path):
    workflow = on_miniature(client, "both_papers")
    workflow.set("SamecastAdaptiveCFGSampler", steps=10)
    load(page, workflow.document)
    run(page)
    expect(page.locator(REPORT)).to_contain_text("Pip's look comes from 1 portrait.")
    expect(page.locator(REPORT)).to_contain_text("Drew pages 1-5, with 1 portrait")
    page.wait_for_function(f"window.app.nodeOutputs[{workflow.titled('Portraits')['id']}]?.images?.length === 1")
    sheet = workflow.titled("Save sheet")["id"]
    page.wait_for_function(f"window.app.nodeOutputs[{sheet}]?.images?.length === 1")
    (tmp_path / "sheet.png").write_bytes(client.pictures(page.evaluate(f"window.app.nodeOutputs[{sheet}]"))[0])

    page.get_by_role("button", name="Pin seeds").click()
    expect(page.locator(ANSWER)).to_have_text("Pages pinned: 5.")
    look_at(page, STORY)
    pinned = story_box(page).input_value()
    assert (pinned.count("[seed "), pinned.count("[look Pip]")) == (5, 0)

    def pixels():
        saved = client.run(workflow.prompt())[str(sheet)]
        return Image.open(io.BytesIO(client.pictures(saved)[0])).tobytes()

    before, original = pixels(), workflow.prompt()
    workflow.set("SamecastStoryPrompts", pages=pinned)
    assert pixels() == before

    page.locator("#comfy-file-input").set_input_files(tmp_path / "sheet.png")
    page.wait_for_function("app.extensionManager.workflow.activeWorkflow.filename.startsWith('sheet')")
    assert as_queued(page) == original


def test_the_report_offers_to_keep_the_fit_and_the_next_run_uses_it(client, page):
    workflow = on_miniature(client, "fast")
    workflow.set("SamecastStoryPrompts", width=64, height=64, pages="Pip in the snow")
    workflow.set("SamecastFittedSteps", evaluations=FEWEST)
    workflow.set(DRAW_BOOK, book="kept fit")
    load(page, workflow.document)
    run(page, DRAW_BOOK)
    page.get_by_role("button", name="Keep the fit in the workflow").click(timeout=120_000)
    expect(page.locator(ANSWER)).to_contain_text("The fit is now in Fitted Steps.")
    set_widget(page, STORY, "pages", "Pip in the snow\nPip in the sea")
    run(page, DRAW_BOOK)
    expect(page.locator(REPORT)).to_contain_text("It used the fit in the workflow.")
    expect(page.locator(REPORT)).to_contain_text("Drew page 2, for")


def test_draw_book_shows_pages_as_they_come_keeps_its_seed_and_lends_its_cast(client, page):
    workflow = quick(client, "story", WORKFLOWS, pages="Pip runs\nPip sits\nPip naps")
    workflow.set("SamecastSharedAttention", pages_at_once=1)
    workflow.set(DRAW_BOOK, book="as they come")
    load(page, workflow.document)
    page.evaluate(
        "shown = []; app.api.addEventListener('executed', ({detail}) => shown.push(detail.output.images.length))"
    )
    run(page, DRAW_BOOK)
    expect(page.locator(REPORT)).to_contain_text("Drew pages 1-3")
    assert page.evaluate("shown") == [1, 2, 3, 3]
    expect(page.locator(f"{REPORT} .samecast-looks")).to_have_text("Pip")
    expect(page.locator(f"{REPORT} img")).to_have_js_property("naturalWidth", 64)
    page.get_by_role("button", name="Pin seeds").click()
    expect(page.locator(ANSWER)).to_have_text("Pages pinned: 3.")
    run(page, DRAW_BOOK)
    expect(page.locator(REPORT)).to_contain_text("Nothing was drawn")

    sequel = quick(client, "second_book", WORKFLOWS, pages="Pip returns [keep]")
    load(page, sequel.document)
    set_widget(page, "SamecastLoadCast", "book", "as they come")
    expect(page.locator(f"{OUTLINE} .samecast-page")).to_have_text(f"1Pipkept{CAT} returns")


@pytest.mark.usefixtures("renderer")
def test_the_story_opens_readable_in_both_themes_and_a_long_outline_scrolls(client, page):
    pages = "Pip runs [anchor]\nBo waits, 2boys\npep follows bo [no Bo]\nPep follows Bo\n" + "Pip runs\n" * 60
    workflow = quick(client, "two_characters", pages=pages)
    workflow.set(workflow.nodes("SamecastCharacter")[1], description="1boy, red hair", subject="1boy")
    load(page, workflow.document)
    expect(page.locator(f"{OUTLINE} .samecast-page")).to_have_count(64)
    assert page.evaluate("app.canvas.ds.scale") == 1
    expect(story_box(page)).to_be_in_viewport(ratio=1)
    expect(page.locator(OUTLINE)).to_be_in_viewport(ratio=1)

    for theme in ("light", "dark"):
        set_option(page, "Comfy.ColorPalette", theme)
        page.wait_for_function(HAS_THEME, arg=[page.locator(OUTLINE).element_handle(), theme])
        expect(page.locator(f"{OUTLINE} .samecast-page")).to_have_count(64)
        contrasts = page.locator(OUTLINE).evaluate(CONTRASTS)
        assert {"samecast-anchor", "samecast-doubt", "samecast-mistake", "samecast-number"} <= contrasts.keys()
        assert min(contrasts.values()) >= 4.5, contrasts

    page.locator(OUTLINE).hover()
    page.mouse.wheel(0, 5000)
    expect(page.locator(f"{OUTLINE} .samecast-page").last).to_be_in_viewport()
    assert page.evaluate("app.canvas.ds.scale") == 1


HAS_THEME = """([panel, theme]) => {
    const [red] = getComputedStyle(panel).backgroundColor.match(/\\d+/);
    return theme === (red < 128 ? "dark" : "light");
}"""
# Gives WCAG's contrast ratio for each kind of text in a panel. A canvas turns any CSS colour into sRGB.
CONTRASTS = """panel => {
    const pen = document.createElement("canvas").getContext("2d");
    const light = (...colours) => {
        for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
        const bytes = [...pen.getImageData(0, 0, 1, 1).data];
        const [red, green, blue] = bytes.map(byte => ((byte / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const paper = getComputedStyle(panel).backgroundColor;
    return Object.fromEntries([...panel.querySelectorAll("*")].map(text => {
        const ratio = light(paper, getComputedStyle(text).color) / light(paper);
        return [text.className, Math.max(ratio, 1 / ratio) * getComputedStyle(text).opacity];
    }));
}"""


def test_the_side_panel_has_no_row_for_the_outline(client, page):
    load(page, quick(client).document)
    page.evaluate("kind => app.canvas.selectItems(app.rootGraph.findNodesByType(kind))", STORY)
    toggle = page.get_by_role("button", name="Toggle properties panel")
    toggle.click()
    side = page.get_by_test_id("properties-panel")
    expect(side).to_contain_text("height")
    expect(side).not_to_contain_text("samecast-outline")
    toggle.click()


@pytest.mark.usefixtures("renderer")
@pytest.mark.parametrize(
    "inside", [["SamecastCharacter", SAMPLER], [STORY, "SamecastSharedAttention"]], ids=["around", "story"]
)
def test_subgraphs_change_neither_the_outline_nor_the_report(client, page, inside):
    load(page, quick(client, pages="Pip runs\nPip sits [anchor]\nPip naps").document)
    rows = [f"1Pip{CAT} runs", f"2Pipanchor for Pip{CAT} sits", f"3Pip{CAT} naps"]
    expect(page.locator(f"{OUTLINE} > *")).to_have_text(rows)
    for kind in inside:
        into_subgraph(page, kind)
    run(page)
    expect(page.locator(REPORT)).to_contain_text("Pip's look comes from page 2.")
    page.get_by_role("button", name="Pin seeds").click()
    expect(page.locator(ANSWER)).to_have_text("Pages pinned: 3.")
    (queued,) = (node for node in as_queued(page).values() if node["class_type"] == STORY)
    assert queued["inputs"]["pages"].count("[seed ") == 3
    look_at(page, STORY)
    expect(page.locator(f"{OUTLINE} > *")).to_have_text(rows)


def test_a_story_behind_other_nodes_is_read_or_the_node_is_named(client, page):
    load(page, quick(client).document)
    connect(page, "PrimitiveStringMultiline", STORY, "pages", "Pip is overruled")
    connect(page, "PrimitiveString", "PrimitiveStringMultiline", "value", "Pip swims")
    expect(page.locator(f"{OUTLINE} .samecast-prompt")).to_have_text([f"{CAT} swims"])
    connect(page, "StringConcatenate", "PrimitiveString", "value", "Pip")
    expect(page.locator(OUTLINE)).to_contain_text("The story comes from the node “Concatenate")


def test_the_outline_says_when_the_server_is_out_of_reach(client, page):
    load(page, quick(client, pages="Pip runs").document)
    expect(page.locator(OUTLINE)).to_contain_text("runs")
    page.context.set_offline(True)
    page.evaluate("app.api.socket.close()")
    expect(page.locator(OUTLINE)).to_contain_text("server is not answering")
    page.context.set_offline(False)
    expect(page.locator(OUTLINE)).to_contain_text("runs")


def test_a_cached_run_shows_its_report(client, page):
    workflow = quick(client, pages="Pip is cached")
    client.run(workflow.prompt())
    load(page, workflow.document)
    run(page)
    expect(page.locator(REPORT)).to_contain_text("Drew page 1")
    expect(page.locator(REPORT)).to_contain_text(
        "from an earlier run: nothing had changed, so this node did not run again."
    )


def typed_story(page):
    return next(node["inputs"]["pages"] for node in as_queued(page).values() if node["class_type"] == STORY)


def set_widget(page, kind, name, value):
    """Makes the change one step that can be undone."""
    page.evaluate(
        """([kind, name, value]) => {
            app.canvas.emitBeforeChange();
            app.rootGraph.findNodesByType(kind)[0].widgets.find(widget => widget.name === name).value = value;
            app.canvas.emitAfterChange();
        }""",
        [kind, name, value],
    )


def undo(page):
    page.evaluate("app.extensionManager.workflow.activeWorkflow.changeTracker.undo()")


@pytest.mark.usefixtures("renderer")
def test_pin_writes_the_last_runs_seeds_as_one_step_and_unpin_takes_them_out(client, page):
    typed = "Pip is undone [seed 3]\nPip sits"
    load(page, quick(client, pages=typed).document)
    for seed in (5, 6):
        set_widget(page, SAMPLER, "seed", seed)
        run(page)
        expect(page.locator(REPORT)).to_contain_text(f"seed {derive_seed(seed, 'pip sits', 0)}")
        if seed == 5:
            undo(page)

    for take_out in (undo, lambda editor: editor.get_by_role("button", name="Unpin").click()):
        page.get_by_role("button", name="Pin seeds").click()
        expect(page.get_by_role("button", name="Unpin")).to_be_visible()
        assert typed_story(page) == f"{typed} [seed {derive_seed(6, 'pip sits', 0)}]"
        take_out(page)
        expect(page.get_by_role("button", name="Unpin")).to_be_hidden()
        assert typed_story(page) == typed


def open_tab(page):
    return page.evaluate("app.extensionManager.workflow.activeWorkflow.filename")


def switch_to(page, tab):
    page.locator(".workflow-tab, [data-testid=workflow-tab]").get_by_text(tab, exact=True).click()
    page.wait_for_function("tab => app.extensionManager.workflow.activeWorkflow.filename === tab", arg=tab)


def test_a_report_belongs_to_the_workflow_that_ran(client, page):
    workflow = quick(client, pages="Pip is in two tabs")
    load(page, workflow.document)
    first = open_tab(page)
    busy = quick(client)
    busy.set(SAMPLER, steps=5000)
    client.queue(busy.prompt())
    page.evaluate("window.ended = 0; app.api.addEventListener('execution_success', () => window.ended++)")
    run(page)
    load(page, workflow.document)
    look_at(page, SAMPLER)
    client.request("POST", "/interrupt")
    page.wait_for_function("window.ended")
    page.wait_for_timeout(700)
    expect(page.get_by_role("button", name="Pin seeds")).to_have_count(0)
    switch_to(page, first)
    expect(page.get_by_role("button", name="Pin seeds")).to_be_visible()


def test_a_take_is_kept_only_if_the_book_would_draw_it_the_same(client, page):
    workflow = quick(client, "book", pages="Pip runs\nPip sits")
    workflow.set(workflow.titled("The page"), value="2")
    workflow.set(workflow.titled("Draw take 1"), scheduler="karras")
    workflow.only("Show the takes")
    load(page, workflow.document)
    page.evaluate("window.app.queuePrompt(0)")
    for take, answer in ((1, "another scheduler"), (2, "Takes kept: 1.")):
        look_at(page, f"Draw take {take}")
        page.get_by_role("button", name=f"Keep take {take}").click()
        expect(page.locator(ANSWER, has_text=answer)).to_be_visible()
    assert typed_story(page) == "Pip runs\nPip sits [take 2]"


def test_print_book_links_to_its_file(client, page):
    workflow = quick(client, "comic", WORKFLOWS)
    workflow.set("SamecastPrintBook", title="<b>Zoë & Bo...")
    workflow.set(DRAW_BOOK, book="linked")
    load(page, workflow.document)
    page.evaluate("window.app.queuePrompt(0)")
    look_at(page, "SamecastPrintBook")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download _b_Zoë & Bo 1.pdf").click()
    assert Path(download.value.path()).read_bytes().startswith(b"%PDF")


def test_a_story_of_two_sizes_shows_its_places_and_outfits_and_pins_each_page_once(client, page):
    pages = "Pip in the Wood [anchor]\nPip waves [size 96x64]\nPip runs [Pip wears boots] [anchor]"
    load(page, quick(client, "outfits_and_places", pages=pages).document)
    look_at(page, STORY)
    expect(page.locator(OUTLINE)).to_contain_text("in Woodanchor for Pip, Wooda small cat wearing a long scarf")
    expect(page.locator(OUTLINE)).to_contain_text("anchor for Pip wearing boots")
    run(page)
    expect(page.locator(REPORT)).to_contain_text("Drew pages 1-3")
    page.get_by_role("button", name="Pin seeds").click()
    expect(page.locator(ANSWER)).to_have_text("Pages pinned: 3.")


def connect(page, kind, into, socket, text=None):
    """Adds a node that feeds an input of the newest node of a type."""
    script = """([kind, into, socket, text]) => {
        const target = app.rootGraph.findNodesByType(into).at(-1), node = app.rootGraph.add(LiteGraph.createNode(kind));
        node.connect(0, target, socket);
        if (text !== null) node.widgets[0].value = text;
    }"""
    page.evaluate(script, [kind, into, socket, text])


def set_mode(page, kind, mode):
    script = """([kind, mode]) => {
        for (const graph of [app.rootGraph, ...app.rootGraph.subgraphs.values()])
            for (const node of graph.findNodesByType(kind)) node.mode = mode;
    }"""
    page.evaluate(script, [kind, mode])


def queued_text(page, kind, name):
    """Gives what a run would give to a typed input, through any string nodes."""
    prompt = as_queued(page)
    text = next(node["inputs"][name] for node in prompt.values() if node["class_type"] == kind)
    while isinstance(text, list):
        text = prompt[text[0]]["inputs"]["value"]
    return text


@pytest.mark.parametrize(
    ("feeders", "mode", "inside"),
    [
        (["PrimitiveString"], BYPASSED, None),
        (["PrimitiveString"], BYPASSED, STORY),
        (["PrimitiveString"], MUTED, STORY),
        (["PrimitiveString", "PrimitiveStringMultiline"], BYPASSED, None),
        (["PrimitiveString", "PrimitiveNode"], BYPASSED, None),
        (["StringConcatenate"], BYPASSED, None),
        (["PrimitiveNode"], BYPASSED, None),
        (["PrimitiveNode"], BYPASSED, STORY),
    ],
    ids=["string", "subgraph", "muted", "chain", "old-chain", "concatenate", "old-primitive", "old-subgraph"],
)
def test_the_outline_reads_what_will_run_when_a_string_node_is_off(client, page, feeders, mode, inside):
    load(page, quick(client, pages="Pip is typed").document)
    inputs = [(STORY, "style"), ("SamecastCharacter", "description"), (STORY, "pages")]
    for (into, socket), text in zip(inputs, ("ink {}", "a cat number {}", "Pip is fed {}"), strict=True):
        for number, kind in enumerate(feeders):
            connect(page, kind, into, socket, text.format(number))
            into, socket = kind, "value"
    if inside:
        into_subgraph(page, inside)
        # The box on the subgraph's node is not the story's own.
        page.evaluate("for (const box of app.rootGraph.nodes.at(-1).widgets) box.value = 'Pip is outside'")
    set_mode(page, feeders[0], mode)
    look_at(page, STORY)
    shown = page.locator(f"{OUTLINE} .samecast-prompt")
    expect(shown).to_have_count(1)
    style, description, pages = (queued_text(page, *where) for where in inputs)
    expect(shown).to_have_text(re.compile(f"^{style}\\W*{pages.replace('Pip', description)}$"))


def test_pin_writes_into_the_text_that_ran_when_a_string_node_is_bypassed(client, page):
    load(page, quick(client, pages="Pip is typed").document)
    connect(page, "PrimitiveStringMultiline", STORY, "pages", "Pip is bypassed")
    set_mode(page, "PrimitiveStringMultiline", BYPASSED)
    run(page)
    page.get_by_role("button", name="Pin seeds").click()
    expect(page.locator(ANSWER)).to_have_text("Pages pinned: 1.")
    assert typed_story(page).startswith("Pip is typed [seed ")


# Each step adds a node with a title, and links its inputs to the first outputs of nodes named by title or type.
BUILD = """steps => {
    const named = name => app.rootGraph.nodes.findLast(node => [node.type, node.title].includes(name));
    for (const [kind, title, sources] of steps) {
        const node = app.rootGraph.add(LiteGraph.createNode(kind));
        node.title = title;
        for (const [socket, source] of Object.entries(sources))
            if (!named(source).connect(0, node, socket)) throw new Error(`${source} does not fit ${socket}`);
    }
}"""


def expect_unshared(page, *titles):
    doubts = [re.compile(f"^“{title}”.* Shared Attention Patch") for title in titles]
    expect(page.locator(f"{OUTLINE} > .samecast-doubt")).to_have_text(doubts)


def test_the_outline_names_each_sampler_that_would_draw_the_story_unshared(client, page):
    load(page, quick(client, pages="Pip runs").document)
    plain, patched = "SamecastMiniature", "SamecastSubjectMask"
    steps = [
        ("LoraLoaderModelOnly", "Plain LoRA", {"model": plain}),
        ("LoraLoaderModelOnly", "Patched LoRA", {"model": patched}),
        ("ConditioningSetTimestepRange", "Range", {"conditioning": STORY}),
        ("ConditioningZeroOut", "Zero", {"conditioning": STORY}),
        ("SamecastPagePrompts", "Each page", {"positive": STORY}),
        ("ComfySwitchNode", "Switch", {"on_false": plain, "on_true": patched}),
        ("KSampler", "<b>Stock", {"model": plain, "positive": STORY}),
        ("SamplerCustom", "Custom", {"model": "Plain LoRA", "positive": "Range"}),
        ("BasicGuider", "Basic", {"model": plain, "conditioning": STORY}),
        ("DualModelGuider", "Dual", {"model": plain, "model_negative": patched, "positive": STORY}),
        ("KSampler", "Shared", {"model": "Patched LoRA", "positive": STORY}),
        ("DualModelGuider", "Shared dual", {"model": patched, "model_negative": plain, "positive": STORY}),
        ("KSampler", "Detailer", {"model": plain, "negative": "Zero"}),
        ("KSampler", "Switched", {"model": "Switch", "positive": STORY}),
        ("KSampler", "Wireless", {"positive": STORY}),
        ("KSamplerAdvanced", "Muted", {"model": plain, "positive": STORY}),
    ]
    page.evaluate(BUILD, steps)
    page.evaluate("""() => {
        const titled = title => app.rootGraph.nodes.find(node => node.title === title);
        titled("Each page").connect(1, titled("Detailer"), "positive");
    }""")
    set_mode(page, "KSamplerAdvanced", MUTED)
    expect_unshared(page, "<b>Stock", "Custom", "Basic", "Dual")

    set_mode(page, "SamecastSharedAttention", BYPASSED)
    now_too = ("Shared", "Shared dual", "Switched")
    expect_unshared(page, "Adaptive CFG Sampler", "<b>Stock", "Custom", "Basic", "Dual", *now_too)


def test_an_unshared_sampler_is_named_inside_a_subgraph_and_when_the_story_cannot_be_read(client, page):
    load(page, quick(client).document)
    set_mode(page, "SamecastSharedAttention", BYPASSED)
    into_subgraph(page, SAMPLER)
    connect(page, "StringConcatenate", STORY, "pages")
    expect(page.locator(OUTLINE)).to_contain_text("The story comes from the node")
    expect_unshared(page, "Adaptive CFG Sampler")


def test_a_model_that_is_unpacked_from_something_else_raises_no_doubt(client, page):
    load(page, quick(client).document)
    steps = [
        ("KSampler", "Plain", {"model": "SamecastMiniature", "positive": STORY}),
        # No stock node unpacks a model, as other packs' pipe nodes do, so a loader is given such an input.
        ("UNETLoader", "Pipe", {}),
        ("KSampler", "Piped", {"model": "Pipe", "positive": STORY}),
    ]
    page.evaluate(BUILD, steps)
    expect_unshared(page, "Plain", "Piped")
    page.evaluate("app.rootGraph.findNodesByType('UNETLoader')[0].addInput('pipe', 'BASIC_PIPE') && null")
    expect_unshared(page, "Plain")


def test_a_report_from_an_earlier_run_says_so_and_why(client, page):
    load(page, quick(client, pages="Pip is drawn once").document)
    report, notice = page.locator(REPORT), page.locator(f"{REPORT} .samecast-doubt")
    run(page)
    expect(report).to_contain_text("Drew page 1")
    expect(notice).to_have_count(0)

    run(page)
    expect(notice).to_have_text(
        "This report is from an earlier run: nothing had changed, so this node did not run again."
    )

    set_widget(page, SAMPLER, "steps", 5000)
    page.evaluate("window.drawing = false; app.api.addEventListener('progress', () => window.drawing = true)")
    run(page)
    try:
        expect(notice).to_have_text("This report is from an earlier run: the new one has not finished.")
        page.wait_for_function("window.drawing")
    finally:
        client.request("POST", "/interrupt")
    expect(notice).to_have_text(UNFINISHED)

    set_widget(page, SAMPLER, "steps", 3)
    run(page)
    expect(notice).to_have_count(0)
    expect(report).to_contain_text("Drew page 1")


@pytest.mark.parametrize(
    ("kind", "name", "value"), [(STORY, "pages", "Pipp naps"), (SAMPLER, "steps", 0)], ids=["failed", "refused"]
)
def test_a_run_that_fails_does_not_pass_off_the_old_report(client, page, kind, name, value):
    load(page, quick(client, pages=f"Pip minds the {name}").document)
    run(page)
    expect(page.locator(REPORT)).to_contain_text("Drew page 1")
    set_widget(page, kind, name, value)
    run(page)
    expect(page.locator(f"{REPORT} .samecast-doubt")).to_have_text(UNFINISHED)
    page.keyboard.press("Escape")


def test_a_report_says_when_the_last_run_left_its_node_out(client, page):
    load(page, quick(client, pages="Pip is left out").document)
    run(page)
    expect(page.locator(REPORT)).to_contain_text("Drew page 1")
    set_widget(page, SAMPLER, "steps", 3)
    page.evaluate(BUILD, [("PreviewAny", "Only this", {"source": STORY})])
    page.evaluate("app.queuePrompt(0, 1, [String(app.rootGraph.nodes.at(-1).id)])")
    expect(page.locator(REPORT)).to_contain_text("from an earlier run: the last run left this node out.")


def test_without_a_patch_the_count_of_anchors_is_left_to_the_server(client, page):
    load(page, quick(client, pages="Pip runs [anchor]").document)
    set_mode(page, "SamecastSharedAttention", BYPASSED)
    with page.expect_request(lambda sent: "/samecast/outline" in sent.url and "Pip sits" in sent.post_data) as asked:
        story_box(page).fill("Pip sits [anchor]")
    assert "anchors" not in asked.value.post_data_json
    expect(page.locator(f"{OUTLINE} .samecast-prompt")).to_have_text(f"{CAT} sits")
    expect(page.locator(f"{OUTLINE} .samecast-anchor")).to_have_text("anchor for Pip")
    expect(page.locator(f"{OUTLINE} .samecast-note")).to_have_count(0)


@pytest.fixture(params=["pinned", "newer"])
def any_frontend(request, client, page, errors):
    if request.param == "pinned":
        yield client, page
        return
    server = request.getfixturevalue("newer_client")
    with open_window(page.context.browser, server, errors) as window:
        assert window.evaluate("window.__COMFYUI_FRONTEND_VERSION__") == NEWER_FRONTEND
        yield server, window


NOTE_DEPRECATIONS = """() => {
    window.deprecations = new Set();
    LiteGraph.alwaysRepeatWarnings = true;
    LiteGraph.onDeprecationWarning = [message => {
        if (new Error().stack.includes("/extensions/samecast")) deprecations.add(message);
    }];
}"""


def test_the_panels_go_on_after_a_visit_to_another_tab_and_use_nothing_deprecated(any_frontend):
    client, page = any_frontend
    page.evaluate(NOTE_DEPRECATIONS)
    load(page, quick(client, pages="Pip leaves").document)
    expect(page.locator(OUTLINE)).to_contain_text("leaves")
    first = open_tab(page)
    load(page, quick(client, pages="Pip is away").document)
    expect(page.locator(OUTLINE)).to_contain_text("is away")
    # The first tab must stay hidden for a round of checks.
    story_box(page).fill("Pip stays away")
    expect(page.locator(OUTLINE)).to_contain_text("stays away")
    switch_to(page, first)
    look_at(page, STORY)
    story_box(page).fill("Pip comes back")
    expect(page.locator(OUTLINE)).to_contain_text("comes back")
    run(page)
    expect(page.locator(REPORT)).to_contain_text("Drew page 1")
    assert page.evaluate("[...deprecations]") == []
