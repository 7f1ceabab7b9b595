// Writes into the story or the fit that a sampler is linked to. Each action answers with a sentence.
import { app } from "../../scripts/app.js";
import { STORY, draftOf } from "./draft.js";
import { allPlaces, inputOf, runs, upstream } from "./graph.js";
import { ask } from "./panel.js";
import { openWorkflow } from "./runs.js";
import { PAGE_PROMPTS, RETOUCH } from "./samplers.js";

const FITTED = "SamecastFittedSteps";
const SAMPLING = ["seed", "steps", "cfg", "sampler_name", "scheduler", "cutoff_percent"];
// A story's node keeps the seeds that Pin wrote, so that Unpin spares those that were typed.
const WRITTEN = "samecast_pinned_seeds";

const storyOf = (sampler) => upstream(sampler, STORY, "CONDITIONING");

/** Makes a change as one step that can be undone. */
function change(act) {
  app.canvas.emitBeforeChange();
  act();
  app.canvas.emitAfterChange();
}

/** Has the server rewrite the story. `done` gets its answer and the story's properties, inside the same undo step. */
async function rewrite(sampler, route, request, done) {
  const [story, workflow] = [storyOf(sampler), openWorkflow()];
  const { draft, notes } = story ? draftOf(story) : { notes: ["No Story Prompts is linked to this sampler."] };
  if (!draft) return `${notes[0]} Write the tags by hand.`;
  const answer = await ask(route, { ...draft, ...request });
  if (answer.error) return answer.error;
  const text = workflow === openWorkflow() && story.node.graph && inputOf(story, "pages")?.widget;
  if (text?.value !== draft.pages) return "The story changed meanwhile, so click again.";
  let said;
  change(() => {
    text.value = answer.pages;
    said = done(answer, story.node.properties);
  });
  return said;
}

const lost = (count) => (count ? ` Changed since the run, so left as they are: ${count}.` : "");

/** A tag holds under every sampler of the story, but for those `behind` a kind of node. */
function disagreement(sampler, inputs, behind) {
  const story = storyOf(sampler);
  // A retouch has settings of its own.
  const others = [...allPlaces()].filter(
    (place) => story && place.node.type !== RETOUCH && storyOf(place)?.node === story.node && runs(place) && !upstream(place, behind, "CONDITIONING"),
  );
  for (const input of inputs) {
    const valueOf = (place) => (inputOf(place, input) ?? inputOf(place, `noise_${input}`))?.widget?.value;
    const other = others.find((place) => ![undefined, valueOf(sampler)].includes(valueOf(place)));
    if (other) return `“${other.node.title}” draws this story with another ${input}, so give both the same one first.`;
  }
}

export function pin(sampler, pins) {
  // After Page Prompts a sampler has plain prompts, and keeps its own seed.
  return disagreement(sampler, ["seed"], PAGE_PROMPTS) ?? rewrite(sampler, "pin", { pins }, (answer, properties) => {
    properties[WRITTEN] = [...(properties[WRITTEN] ?? []), ...answer.seeds];
    return `Pages pinned: ${answer.found}.${lost(pins.length - answer.found)}`;
  });
}

/** Earlier releases also pinned looks, under a heading, and Unpin still takes those out. */
export function isPinned(sampler) {
  const story = storyOf(sampler);
  const text = (story && inputOf(story, "pages")?.widget?.value) ?? "";
  return /^\/\/ Pinned looks\./m.test(text) || (story?.node.properties[WRITTEN] ?? []).some((seed) => text.includes(`[seed ${seed}]`));
}

export function unpin(sampler) {
  return rewrite(sampler, "unpin", { seeds: storyOf(sampler)?.node.properties[WRITTEN] }, (_, properties) => {
    const known = WRITTEN in properties;
    delete properties[WRITTEN];
    if (!known) return "The [look] lines are taken out. The seeds were pinned in another workflow, so they stay.";
    return "Unpinned. A line that was reworded since Pin will be drawn anew.";
  });
}

export function keepTakes(sampler, takes) {
  const done = (answer) => `Takes kept: ${answer.found}.${lost(takes.length - answer.found)} Run the book to save them.`;
  return disagreement(sampler, SAMPLING, "SamecastPickPages") ?? rewrite(sampler, "takes", { takes }, done);
}

export function keepFit(sampler, fit) {
  const fitted = upstream(sampler, FITTED, "MODEL");
  const text = fitted && inputOf(fitted, "fit")?.widget;
  if (!text) return "The fit cannot be typed into a Fitted Steps here, so paste it from the file that the report names.";
  change(() => (text.value = fit.replaceAll("\n", " ")));
  return "The fit is now in Fitted Steps. Save the workflow to keep it there.";
}
