// The sampler's report, and the button that pins a run's seeds and anchors into the story.
import { STORY, draftOf, holderOf, upstream } from "./graph.js";
import { addPanel, ask, element } from "./panel.js";

const shows = new WeakMap();

async function pin(node, pins) {
  const story = upstream(node, STORY, "CONDITIONING");
  const draft = story && draftOf(story);
  if (!draft?.pages) return "The story is not typed into a Story Prompts here, so copy the seeds by hand.";
  const answer = await ask("pin", { ...draft, pins });
  if (answer.error) return answer.error;
  const text = holderOf(story, "pages");
  if (text.value !== draft.pages) return "The story changed meanwhile, so pin again.";
  node.graph.beforeChange();
  text.value = answer.pages;
  node.graph.afterChange();
  const lost = pins.length - answer.pinned;
  return `Pages pinned: ${answer.pinned}.${lost ? ` Changed since the run, so not pinned: ${lost}.` : ""}`;
}

export function addReport(node, height) {
  const panel = addPanel(node, "samecast-report", height);
  panel.append(element("div", "samecast-waiting", "The result appears here after a run."));
  shows.set(node, (output) => {
    panel.replaceChildren(element("div", "samecast-text", output.samecast_report.join("\n")));
    if (!output.samecast_pins?.length) return;
    const button = element("button", "samecast-pin", "Pin seeds and anchors");
    const result = element("div", "samecast-pinned");
    button.title = "Writes [seed] and [anchor] tags into the story, so that these pages stay as they are.";
    button.addEventListener("click", async () => {
      result.textContent = await pin(node, output.samecast_pins);
    });
    panel.prepend(button, result);
  });
  const onExecuted = node.onExecuted;
  node.onExecuted = function (output) {
    showReport(node, output);
    return onExecuted?.call(this, output);
  };
}

export function showReport(node, output) {
  if (output?.samecast_report) shows.get(node)?.(output);
}
