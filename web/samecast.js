// Everything here is a convenience: the nodes work fully without it.
import { app } from "../../scripts/app.js";
import { STORY } from "./draft.js";
import { addOutline } from "./outline.js";
import { addReport } from "./report.js";
import { followRuns } from "./runs.js";

const REPORT_HEIGHTS = {
  SamecastAdaptiveCFGSampler: 150,
  SamecastDrawBook: 150,
  SamecastRetouchPages: 60,
  SamecastFreqTSSearch: 70,
  SamecastSavePages: 60,
  SamecastPrintBook: 90,
};
// These margins, in pixels, keep the story clear of the editor's bars.
const [LEFT, TOP, RIGHT] = [90, 190, 40];

/** The editor shrinks a template to fit, until no text can be read. Ours open at full size, on the story. */
function openOnTheStory() {
  const { extra, nodes } = app.rootGraph;
  const story = extra.samecast_template && nodes.findLast((node) => node.type === STORY);
  delete extra.samecast_template;
  if (!story) return;
  const room = app.canvasEl.clientWidth - RIGHT;
  app.canvas.ds.scale = 1;
  app.canvas.ds.offset = [Math.min(LEFT, room - story.pos[0] - story.size[0]), TOP - story.pos[1]];
  app.canvas.setDirty(true, true);
}

app.registerExtension({
  name: "samecast",
  init() {
    const href = new URL("samecast.css", import.meta.url).href;
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));
    followRuns();
  },
  nodeCreated(node) {
    if (node.comfyClass === STORY) addOutline(node);
    if (node.comfyClass in REPORT_HEIGHTS) addReport(node, REPORT_HEIGHTS[node.comfyClass]);
  },
  afterConfigureGraph: openOnTheStory,
});
