// Everything here is a convenience: the nodes work fully without it.
import { app } from "../../scripts/app.js";
import { STORY } from "./graph.js";
import { addOutline } from "./outline.js";
import { addReport, showReport } from "./report.js";

const REPORT_HEIGHTS = { SamecastAdaptiveCFGSampler: 150, SamecastFreqTSSearch: 70 };

app.registerExtension({
  name: "samecast",
  init() {
    const href = new URL("samecast.css", import.meta.url).href;
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));
  },
  nodeCreated(node) {
    if (node.comfyClass === STORY) addOutline(node);
    if (node.comfyClass in REPORT_HEIGHTS) addReport(node, REPORT_HEIGHTS[node.comfyClass]);
  },
  // Coming back to a workflow's tab restores its outputs this way.
  onNodeOutputsUpdated(outputs) {
    for (const [id, output] of Object.entries(outputs)) showReport(app.graph.getNodeById(id), output);
  },
});
