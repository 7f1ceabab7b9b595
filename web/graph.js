// Reading a story, and the settings that bear on it, off the user's graph.

export const CHARACTER = "SamecastCharacter";
export const STORY = "SamecastStoryPrompts";
export const FITTED = "SamecastFittedSteps";
const SHARING = "SamecastSharedAttention";
const MUTED = 2;
const BYPASSED = 4;

export const widgetOf = (node, name) => node.widgets?.find((widget) => widget.name === name);

/** The node that feeds an input, looking through reroutes and bypassed nodes. */
function sourceOf(node, name, seen = new Set()) {
  const slot = node.inputs?.findIndex((input) => input.name === name) ?? -1;
  const source = slot < 0 ? null : node.getInputNode(slot);
  if (!source || source.mode === MUTED || seen.has(source)) return null;
  if (source.type !== "Reroute" && source.mode !== BYPASSED) return source;
  const through = source.inputs.find((input) => [node.inputs[slot].type, "*"].includes(input.type));
  return through ? sourceOf(source, through.name, seen.add(source)) : null;
}

/** The widget that holds an input's value: its own, or a linked primitive's. Undefined if another node computes it. */
export function holderOf(node, name) {
  const source = sourceOf(node, name);
  if (!source) return widgetOf(node, name);
  return source.type.startsWith("Primitive") ? widgetOf(source, "value") : undefined;
}

/** The nearest node of a type that feeds this one through inputs of the given link type. */
export function upstream(node, type, linkType, seen = new Set()) {
  for (const input of node.inputs ?? []) {
    const source = input.type === linkType ? sourceOf(node, input.name) : null;
    if (!source || seen.has(source)) continue;
    const found = source.type === type ? source : upstream(source, type, linkType, seen.add(source));
    if (found) return found;
  }
  return null;
}

/** How many anchors each character gets when this story is sampled: none without sharing, or under all-to-all. */
function anchorCount(story) {
  for (const node of story.graph.nodes) {
    if (upstream(node, STORY, "CONDITIONING") !== story) continue;
    const sharing = upstream(node, SHARING, "MODEL");
    if (!sharing) continue;
    const value = (name) => holderOf(sharing, name)?.value;
    return value("all_to_all") || value("strength") === 0 ? 0 : value("anchors");
  }
  return 0;
}

/** What the server needs to read the story, or a sentence that says why the editor cannot know it. */
export function draftOf(story) {
  const cast = [];
  const seen = new Set();
  for (let node = sourceOf(story, "cast"); node && !seen.has(node); node = sourceOf(node, "cast")) {
    seen.add(node);
    const name = node.type === CHARACTER ? holderOf(node, "name")?.value : undefined;
    if (name === undefined) return "Another node computes the cast, so the pages are checked when you run.";
    const [description, subject] = ["description", "subject"].map((input) => holderOf(node, input)?.value);
    // Text that another node computes is checked at the run. Until then the name can stand in for it.
    const look = description === undefined || subject === undefined ? { description: name, subject: name } : { description, subject };
    cast.unshift({ name, ...look, has_reference: Boolean(sourceOf(node, "reference")) });
  }
  if (!cast.length) return "Connect a Character to cast.";
  const pages = holderOf(story, "pages")?.value;
  if (pages === undefined) return "Another node computes the story, so the pages are checked when you run.";
  return { cast, pages, style: holderOf(story, "style")?.value ?? "", anchors: anchorCount(story) };
}
