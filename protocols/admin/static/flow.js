// Cards, and drawings of how rows flow from one to the next.

import { pageOf } from "./address.js";
import { h } from "./dom.js";
import { short, whole } from "./format.js";
import { edgesOf, placesOf } from "./graph.js";
import { departed, held, model, rate, severityOf } from "./model.js";
import { remark, wrappable } from "./parts.js";

const NARROWEST = 168, WIDEST = 260, PADDING = 26, GAP = 36, HEIGHT = 74, NAME_LINE = 20, BELOW = 16;
// More than this is no longer a picture that can be read.
export const MOST_IN_A_FLOW = 24;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: "bold 14px system-ui, sans-serif" });

export function visibleEdges() {
  const { things } = model.state;
  return edgesOf(model.state).filter(([from, to]) => things.has(from) && things.has(to));
}

export function card(id, style) {
  const each = model.state.things.get(id), { kind, Name } = each;
  const isOff = each.Enabled === false || each.State === "paused";
  const classes = `${kind} ${severityOf(kind, Name)} ${isOff ? "off" : ""}`;
  return h("a.card", { key: id, href: pageOf(kind, Name), class: classes, style }, h("b", null, wrappable(Name)), linesOf(each));
}

function linesOf(each) {
  const line = (text) => h("small", null, text), of = (counter) => rate(each.kind, each.Name, counter);
  switch (each.kind) {
    case "server":
      return [`${each.Protocol} on ${each.Address.split(":").pop()}`, `${short(each.Connections)} connected, ${of("Answers")}`].map(line);
    case "proc":
      return [each.Type, each.Enabled ? `${each.Failing ? "failing, " : ""}${of("Matched")}` : "disabled"].map(line);
    case "worker":
      return [each.Type, `${each.State}, ${of("Delivered")}`].map(line);
  }
  const others = { leased: each.Leased, delayed: each.Delayed, buffered: each.Buffered };
  const [most, count] = Object.entries(others).reduce((a, b) => (b[1] > a[1] ? b : a));
  return [
    line(`${short(each.Ready)} ready${count ? `, ${short(count)} ${most}` : ""}`),
    line(`in ${of("Inserted")}, out ${of(departed)}`),
    h("span.gauge", null, h("i", { style: `width: ${Math.min(100, (100 * held(each)) / each.Size)}%` })),
  ];
}

// From left to right if that fits the page, and otherwise from top to bottom.
export function flow(allIds, allEdges) {
  const ids = allIds.slice(0, MOST_IN_A_FLOW), shown = new Set(ids);
  const edges = allEdges.filter(([from, to]) => shown.has(from) && shown.has(to)), places = placesOf(ids, edges);
  const columns = Math.max(...[...places.values()].map(({ column }) => column)) + 1;
  const room = (document.querySelector("main").clientWidth - 2 * PADDING + GAP) / columns - GAP;
  const longest = Math.max(...ids.map((id) => ruler.measureText(model.state.things.get(id).Name).width));
  const width = Math.floor(Math.min(Math.max(NARROWEST, longest + PADDING), WIDEST, room));
  // Lines may end early, at a separator.
  const lines = longest + PADDING <= width + 1 ? 1 : Math.ceil((1.25 * longest) / (width - PADDING));
  const drawing = width < NARROWEST || lines > 3 ? stacked(places, edges) : across(places, edges, width, HEIGHT + (lines - 1) * NAME_LINE);
  const rest = allIds.length - ids.length;
  return h("div.flow", { key: allIds[0] }, drawing, rest > 0 && remark(`${whole(rest)} more are joined to these.`));
}

function stacked(places, edges) {
  const source = ([from, , kind]) => `${kind === "failure" ? "failed rows " : ""}from ${model.state.things.get(from).Name}`;
  return [...places.keys()].map((id) => [
    edges.filter(([, to]) => to === id).map((edge) => h("small.source", null, `↓ ${source(edge)}`)),
    card(id),
  ]);
}

function across(places, edges, width, height) {
  const corner = (id) => [places.get(id).column * (width + GAP), places.get(id).row * (height + BELOW)];
  const corners = [...places.keys()].map(corner);
  let bottom = Math.max(...corners.map(([, y]) => y)) + height;
  const arrows = edges.map(([from, to, kind]) => {
    const [[x0, y0], [x, y]] = [corner(from), corner(to)].map(([left, top]) => [left, top + height / 2]);
    const start = `M${x0 + width},${y0}`;
    const route =
      x > x0 ? `${start}H${x - GAP}C${x - 18},${y0} ${x - 24},${y} ${x - 6},${y}` : `${start}h12V${(bottom += 12)}H${x - 14}V${y}h8`;
    return [h("path", { d: route, class: kind }), h("path.head", { d: `M${x},${y}l-7,-4v8z` })];
  });
  const cards = [...places.keys()].map((id, at) =>
    card(id, `left: ${corners[at][0]}px; top: ${corners[at][1]}px; width: ${width}px; height: ${height}px`),
  );
  return h("div.across", { style: `height: ${bottom}px` }, h("svg", { "aria-hidden": "true" }, arrows), cards);
}

// What is joined directly to one thing.
export function neighbourhood(kind, name) {
  const id = `${kind}:${name}`, edges = visibleEdges().filter(([from, to]) => from === id || to === id);
  return edges.length > 0 && flow([...new Set([id, ...edges.flatMap(([from, to]) => [from, to])])], edges);
}
