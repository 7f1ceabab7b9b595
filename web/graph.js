// Follows links as a run would: through reroutes, bypassed nodes, primitives and subgraphs.
// A place is a node, with the subgraph nodes that lead to it from the top.
import { app } from "../../scripts/app.js";

const MUTED = 2;
const BYPASSED = 4;
const PRIMITIVE = /^Primitive(String|StringMultiline|Int|Float|Boolean)$/;
// This limit ends a circle of links.
const LONGEST_CHAIN = 200;

const widgetOf = (node, name) => node.widgets?.find((widget) => widget.name === name);
// A subgraph node overrides this method with one that answers for its outputs.
const linkInto = (node, slot) => LGraphNode.prototype.getInputLink.call(node, slot);

/** Gives the id by which the server knows a place. */
export const idOf = ({ node, path }) => [...path, node].map((step) => step.id).join(":");

export function* allPlaces(graph = app.rootGraph, path = []) {
  for (const node of graph.nodes) {
    if (node.isSubgraphNode?.()) yield* allPlaces(node.subgraph, [...path, node]);
    else yield { node, path };
  }
}

/** A node has several places if its subgraph is used more than once. */
export const placesOf = (node) => [...allPlaces()].filter((place) => place.node === node);

/** Gives `{ place }` for the node that feeds an input, `{ widget }` for the box that it is typed into, or null. */
function origin(place, slot, left = LONGEST_CHAIN) {
  const { node } = place;
  if (!node.inputs?.[slot]) return null;
  const link = linkInto(node, slot);
  const feeder = link && !link.originIsIoNode && node.graph.getNodeById(link.origin_id);
  // The old Primitive node copies its value into the box that it is linked to, even when it is muted or bypassed.
  if (feeder?.type === "PrimitiveNode" && feeder.widgets?.length) return { widget: feeder.widgets[0] };
  return linked(place, slot, left) ?? boxOf(node, slot);
}

function boxOf(node, slot) {
  const widget = widgetOf(node, node.inputs[slot]?.widget?.name);
  return widget ? { widget } : null;
}

/** Gives only what arrives by a link. A run never reads the boxes of the nodes that a link merely passes through. */
function linked({ node, path }, slot, left) {
  const link = node.inputs?.[slot] && linkInto(node, slot);
  return link && left > 0 ? along(link, node.graph, path, node.inputs[slot].type, left - 1) : null;
}

/** Finds the input that a bypassed node hands on, by the editor's own order of preference. */
function passedSlot({ inputs, outputs }, slot, type) {
  const fits = (input) => [type, outputs[slot].type].every((wanted) => LiteGraph.isValidConnection(input.type, wanted));
  if (inputs[slot] && fits(inputs[slot])) return slot;
  const exact = inputs.findIndex((input) => input.type === type);
  return exact >= 0 ? exact : inputs.findIndex(fits);
}

function along(link, graph, path, type, left) {
  if (link.originIsIoNode) {
    const [node, slot] = [path.at(-1), link.origin_slot];
    return linkInto(node, slot) ? linked({ node, path: path.slice(0, -1) }, slot, left) : boxOf(node, slot);
  }
  const node = graph.getNodeById(link.origin_id);
  if (!node || node.mode === MUTED || left <= 0) return null;
  const place = { node, path };
  if (node.mode === BYPASSED) return linked(place, passedSlot(node, link.origin_slot, type), left);
  if (node.isSubgraphNode?.()) {
    const inner = node.resolveSubgraphOutputLink(link.origin_slot)?.link;
    return inner ? along(inner, node.subgraph, [...path, node], type, left - 1) : null;
  }
  if (PRIMITIVE.test(node.type)) return inputOf(place, "value", left);
  if (!node.isVirtualNode) return { place };
  const onward = node.getInputLink(link.origin_slot);
  return onward ? along(onward, graph, path, type, left - 1) : null;
}

export function inputOf(place, name, left) {
  const slot = place.node.inputs?.findIndex((input) => input.name === name) ?? -1;
  const widget = widgetOf(place.node, name);
  return slot >= 0 ? origin(place, slot, left) : widget ? { widget } : null;
}

/** Gives the places that feed a node through inputs of a link type. The negative's side of a node is left out. */
export function feeders(place, linkType) {
  const follows = (input) => input.type === linkType && !input.name.includes("negative");
  return (place.node.inputs ?? []).flatMap((input, slot) => (follows(input) && origin(place, slot)?.place) || []);
}

/** Yields, once each, all that feeds a node through links of a type. It does not look behind nodes of type `end`. */
export function* ancestors(place, linkType, end, seen = new Set()) {
  for (const source of feeders(place, linkType)) {
    if (seen.has(idOf(source))) continue;
    yield source;
    seen.add(idOf(source));
    if (source.node.type !== end) yield* ancestors(source, linkType, end, seen);
  }
}

/** Finds the nearest node of a type that feeds this one through links of a type. */
export const upstream = (place, type, linkType) => [...ancestors(place, linkType, type)].find(({ node }) => node.type === type);

export const runs = ({ node, path }) => [...path, node].every((step) => ![MUTED, BYPASSED].includes(step.mode));
