// Recent history: rows held, and rows in and out per second.

import { h } from "./dom.js";
import { clockTime, short, whole } from "./format.js";
import { model } from "./model.js";
import { remark } from "./parts.js";

// The drawing is stretched to its box, so its text is HTML beside it and keeps its size.
const SIZE = 100, SHORTEST_SPAN = 30;

export function charts(table) {
  const { history, plotted } = model.state;
  if (plotted !== table || history.length < 2) return h("div.charts", null, remark("Collecting history…"));
  const points = history.slice(1).map(([time, held, came, went], at) => {
    const seconds = time - history[at][0];
    return { time, held, came: came / seconds, went: went / seconds };
  });
  return h("div.charts", null, plot(points, { held: "Rows held" }), plot(points, { came: "In/s", went: "Out/s" }));
}

function plot(points, labels) {
  const names = Object.keys(labels), last = points.at(-1), { pointedAt, fault } = model;
  const span = Math.max(last.time - points[0].time, SHORTEST_SPAN);
  const highest = Math.max(1, ...points.flatMap((point) => names.map((name) => point[name])));
  const step = 10 ** Math.floor(Math.log10(highest)), top = Math.ceil(highest / step) * step;
  const x = (time) => SIZE - ((last.time - time) / span) * SIZE, y = (value) => SIZE - (value / top) * SIZE;
  const nearer = (a, b) => (Math.abs(a.time - pointedAt) < Math.abs(b.time - pointedAt) ? a : b);
  const read = pointedAt === null ? last : points.reduce(nearer);
  const pointAt = (time) => {
    model.pointedAt = time;
    model.redraw();
  };
  const onpointermove = ({ currentTarget, clientX }) => {
    const box = currentTarget.getBoundingClientRect();
    pointAt(last.time - (span * (box.right - clientX)) / box.width);
  };
  // A finger leaves as soon as it lifts, and what it pointed at has yet to be read.
  const onpointerleave = ({ pointerType }) => pointerType === "mouse" && pointAt(null);
  const line = (name) => points.map((point) => `${x(point.time)},${y(point[name])}`).join(" ");
  const figure = (name) => (name === "held" ? whole : short)(read[name]);
  const shape = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img" };
  return h(
    "figure.chart",
    null,
    h(
      "figcaption",
      null,
      names.map((name) => h(`b.${name}`, null, `${labels[name]} ${figure(name)}`)),
      (pointedAt !== null || fault) && h("span.at", null, `at ${clockTime(read.time * 1000)}`),
    ),
    h("div.scale", null, h("span", null, short(top)), h("span", null, 0)),
    h(
      "svg",
      { ...shape, "aria-label": Object.values(labels).join(" and "), onpointermove, onpointerdown: onpointermove, onpointerleave },
      names.map((name) => h(`polyline.${name}`, { points: line(name) })),
      pointedAt !== null && h("line", { x1: x(read.time), x2: x(read.time), y1: 0, y2: SIZE }),
    ),
    h("div.times", null, [last.time - span, last.time].map((time) => h("span", null, clockTime(time * 1000)))),
  );
}
