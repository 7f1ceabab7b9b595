// The sampler's report, and the buttons that write a run's seeds, anchors and fit into the workflow.
import { FITTED, STORY, draftOf, holderOf, upstream } from "./graph.js";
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

function keepFit(node, fit) {
  const fitted = upstream(node, FITTED, "MODEL");
  const text = fitted && holderOf(fitted, "fit");
  if (!text) return "The fit cannot be typed into a Fitted Steps here, so paste it from the file that the report names.";
  node.graph.beforeChange();
  text.value = fit.replaceAll("\n", " ");
  node.graph.afterChange();
  return "The fit is now in Fitted Steps. Save the workflow to keep it there.";
}

export function addReport(node, height) {
  const panel = addPanel(node, "samecast-report", height);
  panel.append(element("div", "samecast-waiting", "The result appears here after a run."));
  shows.set(node, (output) => {
    panel.replaceChildren(element("div", "samecast-text", output.samecast_report.join("\n")));
    const result = element("div", "samecast-pinned");
    const offer = (label, title, act) => {
      const button = element("button", "samecast-pin", label);
      button.title = title;
      button.addEventListener("click", async () => {
        result.textContent = await act();
      });
      result.before(button);
    };
    panel.prepend(result);
    if (output.samecast_pins?.length) {
      const title = "Writes [seed] and [anchor] tags into the story, so that these pages stay as they are.";
      offer("Pin seeds and anchors", title, () => pin(node, output.samecast_pins));
    }
    if (output.samecast_fit?.[0]) {
      const title = "Writes the fit into Fitted Steps, so that another computer need not make its own.";
      offer("Keep the fit in the workflow", title, () => keepFit(node, output.samecast_fit[0]));
    }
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
