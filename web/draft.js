// Reads a story, and the settings that bear on it, off the user's graph.
import { idOf, inputOf, upstream } from "./graph.js";
import { SHARING, readersOf } from "./samplers.js";

export const STORY = "SamecastStoryPrompts";
const CHARACTER = "SamecastCharacter";
const PLACE = "SamecastPlace";
const LOAD_CAST = "SamecastLoadCast";

/** Its message says why the editor cannot read the story. */
class Unknown extends Error {}

const madeBy = (found, what) => `${what} comes from the node “${found.place.node.title}”, which works only during a run`;

function typed(place, name, what) {
  const found = inputOf(place, name);
  if (found?.place) throw new Unknown(`${madeBy(found, what)}, so the pages are checked then.`);
  return found?.widget.value ?? "";
}

function castOf(story, notes) {
  const cast = [];
  const seen = new Set();
  for (let found = inputOf(story, "cast"); found && !seen.has(idOf(found.place)); found = inputOf(found.place, "cast")) {
    const { place } = found;
    seen.add(idOf(place));
    if (place.node.type === LOAD_CAST) {
      cast.unshift({ book: typed(place, "book", "The name of the cast's book") });
      continue;
    }
    if (![CHARACTER, PLACE].includes(place.node.type)) throw new Unknown(`${madeBy(found, "The cast")}, so the pages are checked then.`);
    const name = typed(place, "name", "A name in the cast");
    const [aliases, pronouns] = ["aliases", "pronouns"].map((input) => typed(place, input, `${name}'s list of ${input}`));
    const look = ["description", "subject", "outfit"].map((input) => inputOf(place, input));
    const made = look.find((found) => found?.place);
    if (made) notes.push(`${madeBy(made, `${name}'s look`)}, so the name stands in for it below.`);
    const [description, subject, outfit] = made ? [name, name] : look.map((found) => found?.widget.value);
    const kind = { is_place: place.node.type === PLACE, has_reference: Boolean(inputOf(place, "reference")) };
    cast.unshift({ name, description, subject, aliases, pronouns, outfit, ...kind });
  }
  if (!cast.length) throw new Unknown("Connect a Character to cast.");
  return cast;
}

/** Gives the patch's count of anchors, or 0 if it uses none. Where that is unknown, the server takes its default. */
function anchorCount(story, notes) {
  for (const reader of readersOf(story)) {
    const sharing = upstream(reader, SHARING, "MODEL");
    if (!sharing) continue;
    const settings = ["all_to_all", "strength", "anchors"].map((input) => inputOf(sharing, input));
    const made = settings.find((found) => found?.place);
    if (made) notes.push(`${madeBy(made, "A sharing setting")}, so its default stands in for it below.`);
    const [allToAll, strength, anchors] = settings.map((found) => found?.widget?.value);
    return allToAll || strength === 0 ? 0 : anchors;
  }
  return undefined;
}

/** `draft` is what the server needs to read the story, if the editor can know it. `notes` say what it cannot. */
export function draftOf(story) {
  const notes = [];
  try {
    const [cast, pages] = [castOf(story, notes), typed(story, "pages", "The story")];
    const style = inputOf(story, "style");
    if (style?.place) notes.push(`${madeBy(style, "The style")}, so it is left out below.`);
    return { draft: { cast, pages, style: style?.widget?.value ?? "", anchors: anchorCount(story, notes) }, notes };
  } catch (error) {
    if (error instanceof Unknown) return { notes: [error.message] };
    throw error;
  }
}
