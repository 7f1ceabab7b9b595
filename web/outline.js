// Story Prompts' outline: each page's number, who is on it, and any mistake. The server does the parsing.
import { draftOf } from "./graph.js";
import { addPanel, ask, element } from "./panel.js";

const CHECK_MS = 300;

function row(page) {
  const line = element("div", "samecast-page");
  line.append(element("span", "samecast-number", page.number));
  if (page.mistake) {
    line.append(element("span", "samecast-mistake", `Line ${page.line}: ${page.mistake.replace(/^Story Prompts: /, "")}`));
    return line;
  }
  line.append(element("span", "samecast-names", page.names.join(", ") || "nobody"));
  if (page.anchors.length) line.append(element("span", "samecast-anchor", `anchor for ${page.anchors.join(", ")}`));
  if (page.doubt) line.append(element("span", "samecast-doubt", page.doubt));
  return line;
}

export function addOutline(node) {
  const panel = addPanel(node, "samecast-outline", 110);
  let shown;
  let timer;

  async function refresh() {
    const draft = draftOf(node);
    const key = JSON.stringify(draft);
    if (key === shown) return;
    const answer = typeof draft === "string" ? { note: draft } : await ask("outline", draft);
    shown = key;
    if (!answer.pages) {
      panel.replaceChildren(element("div", answer.error ? "samecast-mistake" : "", answer.error ?? answer.note));
      return;
    }
    panel.replaceChildren(...answer.pages.map(row));
    const mistake = panel.querySelector(".samecast-mistake");
    if (mistake) panel.scrollTop = mistake.offsetTop - panel.firstChild.offsetTop;
  }

  // The outline depends on other nodes' widgets and links, and the editor has no one event for those.
  async function watch() {
    if (!node.graph) return;
    // A server that is restarting is asked again on the next round.
    await refresh().catch(() => {});
    clearTimeout(timer);
    timer = setTimeout(watch, CHECK_MS);
  }

  const onAdded = node.onAdded;
  node.onAdded = function (...args) {
    timer = setTimeout(watch);
    return onAdded?.apply(this, args);
  };
}
