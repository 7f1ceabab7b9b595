// Finds the samplers that draw a story, and those among them that would draw it without sharing.
import { allPlaces, ancestors, feeders, idOf, runs } from "./graph.js";

export const SHARING = "SamecastSharedAttention";
export const PAGE_PROMPTS = "SamecastPagePrompts";
export const RETOUCH = "SamecastRetouchPages";
const DRAW_BOOK = "SamecastDrawBook";

/** Gives the nodes that take both a model and this story. Behind Page Prompts there are only plain prompts. */
export function readersOf(story) {
  const reads = (place) => [...ancestors(place, "CONDITIONING", PAGE_PROMPTS)].some((source) => idOf(source) === idOf(story));
  return [...allPlaces()].filter((place) => runs(place) && feeders(place, "MODEL").length && reads(place));
}

const samples = ({ node }) => ["LATENT", "GUIDER"].includes(node.outputs?.[0]?.type) || [DRAW_BOOK, RETOUCH].includes(node.type);

/** A loader makes a model from its boxes alone. Any other source, such as a pipe, may hand on a patched one. */
const isLoader = ({ node }) => node.inputs.every((input) => input.widget) && node.outputs.some(({ type }) => type === "MODEL");

function isSurelyUnpatched(sampler) {
  return [...ancestors(sampler, "MODEL", SHARING)].every(
    (source) => source.node.type !== SHARING && (isLoader(source) || feeders(source, "MODEL").length),
  );
}

/** Gives a sentence for each sampler or guider whose model has no Shared Attention Patch. */
export function sharingDoubts(story) {
  const samplers = readersOf(story).filter(samples);
  return samplers.filter(isSurelyUnpatched).map(({ node }) => {
    const hasTwin = samplers.some((other) => other.node !== node && other.node.title === node.title);
    const name = `“${node.title}”${hasTwin ? ` (node #${node.id})` : ""}`;
    return `${name} will not keep the characters the same from page to page. Link its model through a Shared Attention Patch.`;
  });
}
