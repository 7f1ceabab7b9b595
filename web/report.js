// Shows a run's report, and the buttons that write its seeds, takes and fit into the workflow.
import { api } from "../../scripts/api.js";
import { idOf, placesOf } from "./graph.js";
import { addPanel, element } from "./panel.js";
import { isPinned, keepFit, keepTakes, pin, unpin } from "./pins.js";
import { lastReport } from "./runs.js";

const PINNING = ["SamecastAdaptiveCFGSampler", "SamecastDrawBook"];

/** Gives a label, a tooltip and an action for each button. */
function offersOf(sampler, output, pinned) {
  const { samecast_pins: pins, samecast_takes: takes, samecast_fit: fits } = output ?? {};
  return [
    takes?.length && [`Keep take ${takes[0].number}`, "Writes [take] on the page's line.", () => keepTakes(sampler, takes)],
    pins?.length && [
      "Pin seeds",
      "Writes each page's seed into the story, so that the page keeps it when its line or the sampler's seed changes.",
      () => pin(sampler, pins),
    ],
    pinned && ["Unpin", "Takes what Pin wrote out of the story again.", () => unpin(sampler)],
    new Set(fits).size === 1 && fits[0] && [
      "Keep the fit in the workflow",
      "Writes the fit into Fitted Steps, so that another computer need not make its own.",
      () => keepFit(sampler, fits[0]),
    ],
  ].filter(Boolean);
}

const urlOf = (file) => api.apiURL(`/view?${new URLSearchParams(file)}`);

function linkTo(file) {
  return Object.assign(element("a", "samecast-anchor", `Download ${file.filename}`), { href: urlOf(file), download: file.filename });
}

/** Gives a row of the pictures that set the looks. Each opens at its full size. */
function rowOf(looks = []) {
  const row = element("div", "samecast-looks");
  for (const { name, file } of looks) {
    const link = Object.assign(element("a", "samecast-anchor"), { href: urlOf(file), target: "_blank" });
    link.append(Object.assign(element("img"), { src: link.href, alt: "" }), name);
    row.append(link);
  }
  return row;
}

export function addReport(node, height) {
  const result = element("div", "samecast-pinned");
  let shown = {};
  addPanel(node, "samecast-report", height, (panel) => {
    const places = placesOf(node);
    const { id, output, notice } = lastReport(places.map(idOf));
    const place = places.find((candidate) => idOf(candidate) === id) ?? places[0];
    const pinned = Boolean(place && PINNING.includes(node.comfyClass) && isPinned(place));
    if (output === shown.output && pinned === shown.pinned && notice === shown.notice) return;
    if (output !== shown.output) result.textContent = "";
    if (notice !== shown.notice) panel.scrollTop = 0;
    shown = { output, pinned, notice };
    const buttons = offersOf(place, output, pinned).map(([label, title, act]) => {
      const button = Object.assign(element("button", "samecast-pin", label), { title });
      button.addEventListener("click", async () => (result.textContent = await act()));
      return button;
    });
    const text = output
      ? element("div", "samecast-text", output.samecast_report.join("\n"))
      : element("div", "samecast-note", "The result appears here after a run.");
    const notices = notice ? [element("div", "samecast-doubt", notice)] : [];
    panel.replaceChildren(...notices, ...buttons, ...(output?.samecast_file ?? []).map(linkTo), result, rowOf(output?.samecast_looks), text);
  });
}
