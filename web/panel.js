// What the outline and the report have in common.
import { api } from "../../scripts/api.js";

/** Users' text only ever goes in as `textContent`. */
export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** Adds a box to a node. It comes last and is never saved, so the node's own widget values keep their places. */
export function addPanel(node, name, height) {
  const panel = element("div", `samecast-panel ${name}`);
  const widget = node.addDOMWidget(name, name, panel, { serialize: false, getMinHeight: () => height });
  widget.serialize = false;
  return panel;
}

export async function ask(route, body) {
  const response = await api.fetchApi(`/samecast/${route}`, { method: "POST", body: JSON.stringify(body) });
  return response.ok ? response.json() : { error: `The server could not read the story (${response.status}).` };
}
