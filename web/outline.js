// The outline shows who is on each page, what the model will read, and any mistake. The server does the parsing.
import { draftOf } from "./draft.js";
import { placesOf } from "./graph.js";
import { STOPPED, addPanel, ask, element, server } from "./panel.js";
import { sharingDoubts } from "./samplers.js";

function row(page) {
  const about = element("div", "samecast-about");
  if (page.names) about.append(element("span", "samecast-names", page.names.join(", ") || "nobody"));
  if (page.place) about.append(element("span", "samecast-names", `in ${page.place}`));
  if (page.take) about.append(element("span", "samecast-names", `take ${page.take}`));
  if (page.keep) about.append(element("span", "samecast-names", "kept"));
  if (page.anchors?.length) about.append(element("span", "samecast-anchor", `${page.number ? "anchor for" : "pinned look of"} ${page.anchors.join(", ")}`));
  if (page.prompt) about.append(element("div", "samecast-prompt", page.prompt));
  about.append(...(page.doubts ?? []).map((text) => element("div", "samecast-doubt", text)));
  about.append(...(page.mistakes ?? []).map((text) => element("div", "samecast-mistake", text)));
  const line = element("div", "samecast-page");
  line.append(element("span", "samecast-number", page.number || ""), about);
  return line;
}

function read(node) {
  if (!server.up) return { notes: [], error: STOPPED };
  const [first, ...others] = placesOf(node).map(draftOf);
  if (first && others.every((other) => JSON.stringify(other) === JSON.stringify(first))) return first;
  return { notes: first ? ["This subgraph is used with several stories or casts, so each is checked when you run."] : [] };
}

export function addOutline(node) {
  let shown;
  addPanel(node, "samecast-outline", 110, async (panel) => {
    const known = read(node);
    const doubts = [...new Set(placesOf(node).flatMap(sharingDoubts))];
    // The panel cannot be scrolled to a mistake until it has been laid out.
    const key = JSON.stringify([known, doubts, panel.clientHeight > 0]);
    if (key === shown) return;
    const { pages = [], error } = known.draft ? await ask("outline", known.draft) : known;
    // A server that is restarting is asked again on the next round.
    shown = error === STOPPED && server.up ? undefined : key;
    panel.replaceChildren(
      ...(error ? [element("div", "samecast-mistake", error)] : []),
      ...doubts.map((doubt) => element("div", "samecast-doubt", doubt)),
      ...known.notes.map((note) => element("div", "samecast-note", note)),
      ...pages.map(row),
    );
    const mistake = panel.querySelector(".samecast-mistake");
    if (mistake) panel.scrollTop = mistake.offsetTop;
  });
}
