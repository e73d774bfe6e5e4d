// Asks for the state once a second, and draws the view that the address names.

import { here } from "./address.js";
import { look } from "./api.js";
import { details } from "./details.js";
import { h, patch } from "./dom.js";
import { clockTime, counted, duration } from "./format.js";
import * as lists from "./lists.js";
import { accept, KINDS, model } from "./model.js";
import { overview } from "./overview.js";
import { remark } from "./parts.js";
import { loadRows } from "./rows.js";
import { table } from "./table.js";

const EVERY_MS = 1000, PATIENCE_MS = 3000, LONGEST_PRESS_MS = 10e3, CLICK_FOLLOWS_MS = 50;
// `count` says how many things a view has. One that has none is left out of the menu.
const VIEWS = {
  "": { label: "Overview", draw: overview },
  alerts: { label: "Alerts", draw: lists.alerts },
  tables: { label: "Tables", draw: lists.tables },
  workers: { label: "Workers", draw: lists.workers, count: (state) => state.workers.length },
  schedules: { label: "Schedules", draw: lists.schedules, count: () => lists.cronWorkers().length },
  groups: { label: "Groups", draw: lists.groups, count: (state) => state.groups.length },
  procs: { label: "Procs", draw: lists.procs, count: (state) => state.procs.length },
  servers: { label: "Servers", draw: lists.servers, count: (state) => state.servers.length },
  nodes: { label: "Nodes", draw: lists.nodes },
};

function health() {
  const { fault, state } = model;
  if (fault) return [fault.label, "critical"];
  if (!state) return ["connecting", "quiet"];
  const critical = state.alerts.filter((alert) => alert.Severity === "critical").length;
  if (critical) return [counted(critical, "critical alert"), "critical"];
  return state.alerts.length ? [counted(state.alerts.length, "warning"), "warning"] : ["healthy", "good"];
}

function header() {
  const { state, fault } = model, [label, severity] = health(), { view } = here();
  const own = state?.nodes.find((node) => node.Self);
  const about = state && [own && `${own.Name}, ${own.Role}`, state.role, `version ${state.version}`, `up ${duration(state.status.Uptime * 1000)}`, state.user];
  const item = ([name, { label, count }]) =>
    (!count || name === view || (state && count(state) > 0)) && h("a", { key: name, href: `#/${name}`, "aria-current": name === view && "page" }, label);
  const age = state ? ` The figures are from ${clockTime(state.receivedAt)}.` : "";
  return [
    h("h1", null, h("a", { href: "#/" }, "Uniform")),
    h("a.badge", { id: "health", href: "#/alerts", class: severity, role: "status" }, label),
    h("nav", { "aria-label": "Views" }, Object.entries(VIEWS).map(item)),
    about && h("span.about", null, about.filter(Boolean).join(" · ")),
    fault && h("p", { id: "fault", role: "alert" }, fault.detail + age),
  ];
}

function content() {
  const { view, name } = here(), kind = view.slice(0, -1);
  if (name && KINDS.includes(kind)) return kind === "table" ? table(name) : details(kind, name);
  return Object.hasOwn(VIEWS, view) ? VIEWS[view].draw() : remark("There is no such view.");
}

function draw() {
  const { view, name } = here();
  document.title = [name || VIEWS[view]?.label, health()[0], "Uniform"].filter(Boolean).join(" · ");
  document.body.classList.toggle("stale", Boolean(model.fault));
  patch(document.querySelector("header"), header(), false);
  patch(document.querySelector("main"), [model.state && h("div", { key: `${view}/${name}` }, content())]);
}

// Nothing moves while a button is down, or its release might land on something else.
let stillUntil = 0, drawTimer;

function redraw() {
  clearTimeout(drawTimer);
  drawTimer = setTimeout(draw, stillUntil - performance.now());
}

function holdStill(ms) {
  stillUntil = performance.now() + ms;
  redraw();
}

function noteFault({ status, message }) {
  const label = status === 401 ? "logged out" : status ? "refused" : "not answering";
  model.fault = { label, detail: /[.]$/.test(message) ? message : `${message}.` };
  // What a user may no longer see does not stay on the page.
  if (status === 401 || status === 403) Object.assign(model, { state: null, browsed: null });
  redraw();
}

let lastAsked = 0, lastHeard = 0;

async function refresh(withRows = false) {
  const number = ++lastAsked, { view, name } = here(), plotted = view === "tables" ? name : "";
  const isLatest = () => number > lastHeard;
  // A service that is stopped or hung still accepts connections, so only silence shows it.
  const timer = setTimeout(() => isLatest() && noteFault({ message: "The service is not answering." }), PATIENCE_MS);
  try {
    const fresh = await look("state", { table: plotted, history: Boolean(plotted || !view) });
    if (isLatest()) accept({ ...fresh, plotted, receivedAt: Date.now() });
    loadRows(withRows);
    redraw();
  } catch (failure) {
    if (isLatest()) noteFault(failure);
  }
  clearTimeout(timer);
  lastHeard = Math.max(lastHeard, number);
}

Object.assign(model, { redraw, refresh });
addEventListener("pointerdown", ({ button }) => button === 0 && holdStill(LONGEST_PRESS_MS), true);
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => holdStill(CLICK_FOLLOWS_MS), true);
addEventListener("resize", redraw);
addEventListener("hashchange", () => {
  Object.assign(model, { notice: null, pointedAt: null });
  draw();
  scrollTo(0, 0);
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());

draw();
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
}
