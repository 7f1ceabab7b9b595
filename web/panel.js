// The outline and the report are both panels, and share this code.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const CHECK_MS = 300;
export const STOPPED = "ComfyUI's server is not answering. Start it again: your story is safe in this window.";

export const server = { up: true };
api.addEventListener("reconnecting", () => (server.up = false));
api.addEventListener("reconnected", () => (server.up = true));

// The wheel scrolls a long panel. Without this, the editor would zoom the canvas instead.
window.addEventListener(
  "wheel",
  (event) => {
    const panel = event.target.closest?.(".samecast-panel");
    if (panel && panel.scrollHeight > panel.clientHeight && !event.ctrlKey) event.stopPropagation();
  },
  { capture: true },
);

/** Users' text only ever goes in as `textContent`. */
export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Each node that has a panel is mapped to the function that refreshes it.
const refreshers = new WeakMap();

/**
 * A panel depends on other nodes' widgets and links, and the editor has no one event for those. Nor does it always say
 * when a node leaves the canvas or comes back, so each round looks at what is on the canvas now.
 */
function refreshPanels() {
  for (const node of app.canvas?.graph?.nodes ?? []) refreshers.get(node)?.();
}
setInterval(refreshPanels, CHECK_MS);

/** Adds a box to a node, and calls `refresh` with it for as long as the node is on the canvas. */
export function addPanel(node, name, height, refresh) {
  const panel = element("div", `samecast-panel ${name}`);
  panel.tabIndex = 0;
  panel.style.setProperty("--samecast-height", `${height}px`);
  const widget = node.addDOMWidget(name, name, panel, { serialize: false, hideInPanel: true, getMinHeight: () => height });
  // The panel comes last and is never saved, so the node's own widget values keep their places.
  widget.serialize = false;

  let busy = false;
  refreshers.set(node, async () => {
    if (busy) return;
    busy = true;
    try {
      // After an undo, Nodes 2.0 goes on showing the box of the node that this one replaced.
      if (!panel.isConnected) document.querySelector(`[data-node-id="${node.id}"] .${name}`)?.replaceWith(panel);
      await refresh(panel);
    } finally {
      busy = false;
    }
  });
}

export async function ask(route, body) {
  const response = await api.fetchApi(`/samecast/${route}`, { method: "POST", body: JSON.stringify(body) }).catch(() => {});
  if (!response) return { error: STOPPED };
  return response.ok ? response.json() : { error: `The server could not read the story (${response.status}).` };
}
