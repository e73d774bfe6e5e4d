// The views that list things of one kind.

import { pauseButton } from "./actions.js";
import { addressOf, here } from "./address.js";
import { h } from "./dom.js";
import { duration, whole } from "./format.js";
import { alertsOf, departed, model, moment, perSecond, severityOf, spellRate } from "./model.js";
import { whyNoTables } from "./overview.js";
import { alertList, figureList, grid, heading, isWanted, linkTo, notice, remark, section, wantedName } from "./parts.js";

const named = (kind, label = "Name", column = "Name") => ({ label, cell: (each) => linkTo(kind, each[column]), order: () => 0 });
const text = (label, column = label) => ({ label, cell: (each) => each[column] });
const measure = (label, order, spell) => ({ label, order, isNumber: true, cell: (each) => spell(order(each)) });
const number = (label, column = label) => measure(label, (each) => each[column], whole);
const speed = (label, kind, counter) => measure(label, (each) => perSecond(kind, each.Name, counter), spellRate);
const joined = (label, column) => ({ label, cell: (each) => each[column] && linkTo("table", each[column]) });
const problem = (kind, column = "Name") => ({
  label: "Alert",
  isWide: true,
  order: (each) => ["", "warning", "critical"].indexOf(severityOf(kind, each[column])),
  cell: (each) => alertsOf(kind, each[column]).map((alert) => h("div", { class: alert.Severity }, alert.Detail)),
});

// An order is worked out when it is asked for, and then kept. Otherwise a row would move from
// under the pointer as its figures changed.
const ranks = new Map();
addEventListener("hashchange", () => ranks.clear());
addEventListener("click", ({ target }) => target.closest("th a") && ranks.clear());

function sorted(records, columns, keyOf) {
  const order = columns.find((column) => column.label === here().sort)?.order;
  // Just after the page has loaded, there are no rates to sort by.
  if (!order || !(model.earlier || ranks.size)) return records;
  const fresh = records.filter((each) => !ranks.has(keyOf(each)));
  for (const each of fresh.sort((a, b) => order(b) - order(a))) ranks.set(keyOf(each), ranks.size);
  return [...records].sort((a, b) => ranks.get(keyOf(a)) - ranks.get(keyOf(b)));
}

function list(title, records, columns, ifEmpty, keyOf = (each) => each.Name) {
  const wanted = wantedName(), found = sorted(records, columns, keyOf).filter((each) => isWanted(wanted, keyOf(each)));
  const content = found.length ? grid(columns, found, keyOf) : remark("Nothing has such a name.");
  return [heading(title), notice(), records.length ? content : ifEmpty];
}

function none(what) {
  if (model.state.isStandby) return whyNoTables();
  return remark(model.state.seesAll ? `There are no ${what}.` : `Only an admin may see ${what}.`);
}

export function alerts() {
  const wanted = wantedName(), all = model.state.alerts;
  const found = alertList(all.filter((alert) => isWanted(wanted, alert.Name, alert.Alert)));
  return [heading("Alerts"), found || remark(all.length ? "Nothing has such a name." : "Nothing is wrong.")];
}

export const tables = () =>
  list("Tables", model.state.tables, [
    named("table"),
    ...["Ready", "Leased", "Delayed"].map((column) => number(column)),
    measure("Oldest", (table) => table.OldestMs, (ms) => (ms ? duration(ms) : "–")),
    speed("In", "table", "Inserted"),
    speed("Out", "table", departed),
    problem("table"),
  ], whyNoTables());

export const workers = () =>
  list("Workers", model.state.workers, [
    named("worker"),
    text("Class", "Type"),
    joined("Table", "Table"),
    text("State"),
    speed("Rate", "worker", "Delivered"),
    number("Failed"),
    problem("worker"),
    { label: "", cell: pauseButton },
  ], none("workers"));

export const procs = () =>
  list("Procs", model.state.procs, [
    named("proc"),
    { label: "Kind", cell: (proc) => `${proc.Type}${proc.Enabled ? "" : " (disabled)"}` },
    joined("From", "Src"),
    joined("To", "Dest"),
    speed("Rate", "proc", "Matched"),
    number("Failed"),
    problem("proc"),
  ], none("procs"));

export const servers = () =>
  list("Servers", model.state.servers, [
    named("server"),
    text("Protocol"),
    text("Address"),
    number("Connections"),
    speed("Answers", "server", "Answers"),
  ], none("servers"));

export const cronWorkers = () => model.state.workers.filter((worker) => worker.NextRuns);

export function nextRuns({ State, NextRuns }) {
  if (["paused", "stopped", "finished"].includes(State)) return `None while it is ${State}`;
  return NextRuns.map((time, at) => h("div", { class: at > 0 && "quiet" }, moment(time)));
}

export const schedules = () =>
  list("Schedules", cronWorkers(), [
    named("worker"),
    { label: "Cron", cell: (worker) => [h("code", null, worker.Cron), ` ${worker.TimeZone}`] },
    joined("Table", "Table"),
    { label: "Next runs", isWide: true, cell: nextRuns },
    number("Ticks", "Delivered"),
    { label: "", cell: pauseButton },
  ], none("CRON workers"));

export function groups() {
  const rowsOf = (label, state) => ({
    ...number(label),
    cell: (group) => h("a", { href: addressOf({ view: "tables", name: group.Table, state }) }, whole(group[label])),
  });
  const columns = [
    named("table", "Stream", "Stream"),
    { label: "Group", cell: (group) => linkTo("table", group.Table, group.Group) },
    number("Consumers"),
    rowsOf("Pending", "leased"),
    rowsOf("Lag", "ready"),
    problem("table", "Table"),
  ];
  const ifEmpty = model.state.isStandby ? whyNoTables() : remark("There are no consumer groups.");
  return list("Consumer groups", model.state.groups, columns, ifEmpty, (group) => group.Table);
}

export function nodes() {
  const { nodes, status, alerts } = model.state;
  const addresses = (node) => Object.entries(node.Addresses).map((pair) => h("div", null, pair.join(" ")));
  const columns = [
    { label: "Name", cell: (node) => [h("b.name", { class: severityOf("node", node.Name) }, node.Name), node.Self && " (this node)"] },
    text("Role"),
    ...[["Epoch"], ["Record"], ["Records behind", "Lag"]].map((names) => ({ ...number(...names), order: null })),
    { label: "Lag", isNumber: true, cell: (node) => (node.Role === "standby" ? `${whole(node.LagMs)} ms` : "–") },
    { label: "Addresses", isWide: true, cell: addresses },
  ];
  return [
    h("h2", null, "Nodes"),
    alertList(alerts.filter((alert) => ["service", "node"].includes(alert.Kind))),
    nodes.length ? grid(columns, nodes, (node) => node.Name) : remark("This service is not in a cluster."),
    section("This process", figureList(status)),
  ];
}
