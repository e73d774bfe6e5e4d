// The row browser: a page of one table's rows, or one row whole.

import { rowButtons } from "./actions.js";
import { addressWith, here } from "./address.js";
import { look } from "./api.js";
import { h } from "./dom.js";
import { clockTime, whole } from "./format.js";
import { fromNow, held, model, moment } from "./model.js";
import { button, grid, linkTo, remark, section } from "./parts.js";

const YEAR_MS = 365 * 86400e3;
const STATES = {
  "": { label: "All", count: held },
  ready: { label: "Ready", count: (table) => table.Ready },
  leased: { label: "Leased", count: (table) => table.Leased },
  delayed: { label: "Delayed", count: (table) => table.Delayed - table.Stuck },
  exhausted: { label: "Exhausted", count: (table) => table.Stuck, isRare: true },
  buffered: { label: "Buffered", count: (table) => table.Buffered, isRare: true },
};

function wanted() {
  const { name: table, state = "", where = "", skip = "", row, created } = here();
  // A row that is open stays so when its state changes.
  if (row) return ["row", { table, state: state === "buffered" ? state : "", id: row, created }];
  return ["rows", { table, state, where: where.trim(), skip }];
}

// A stream's pending entry is leased for years, which stands for no end at all.
const hasAnEnd = ({ state, due }) => due && (state !== "leased" || Date.parse(due) - Date.now() < YEAR_MS);
const allowedOn = (opened, { state }) => (state === "buffered" ? opened.mayInBuffer : opened.may);
const current = () => (model.browsed?.key === JSON.stringify(wanted()) ? model.browsed : null);

// Rows are read when they are asked for, and not every second: a filter may search a large table,
// and a list that kept changing could not be read.
export async function loadRows(isForced) {
  const opened = model.state?.table, { view, name } = here();
  if (view !== "tables" || opened?.figures.Name !== name || !opened.may.includes("peek")) {
    model.browsed = null;
    return;
  }
  const [what, query] = wanted(), last = current();
  const isEmpty = last?.answer?.rows?.length === 0 && !last.answer.isDeflected;
  const isOutdated = isEmpty && !query.where && !query.skip && STATES[query.state]?.count(opened.figures);
  if (!isForced && last && (last.isLoading || !(isOutdated || last.wasUnanswered))) return;
  const mine = (model.browsed = { ...last, key: JSON.stringify([what, query]), isLoading: true });
  try {
    Object.assign(mine, { answer: await look(what, query), error: "", wasUnanswered: false, readAt: Date.now() });
  } catch ({ message, status }) {
    Object.assign(mine, { answer: undefined, error: message, wasUnanswered: !status });
  }
  mine.isLoading = false;
  model.redraw();
}

export function rowBrowser(opened) {
  const { answer, error, readAt } = current() ?? {}, isOneRow = Boolean(here().row);
  const content = () => {
    if (error) return h("p.notice.critical", null, error);
    if (answer === undefined) return remark("Reading…");
    return isOneRow ? oneRow(opened, answer) : pageOfRows(opened, answer);
  };
  const refresh = [readAt && h("span.quiet", null, `Read at ${clockTime(readAt)}`), button("Refresh", () => model.refresh(true))];
  const back = h("a", { href: addressWith({ row: "", created: "" }) }, "← Back to the rows");
  return h(
    "section.panel",
    { id: "rows" },
    h("div.bar", null, isOneRow ? back : stateTabs(opened.figures), h("div.buttons", null, refresh)),
    !isOneRow && whereForm(),
    content(),
  );
}

function stateTabs(table) {
  const chosen = here().state ?? "";
  const tab = ([state, { label, count, isRare }]) =>
    (!isRare || count(table) > 0 || state === chosen) &&
    h("a", { key: state, href: addressWith({ state, skip: "" }), "aria-current": state === chosen && "true" }, `${label} ${whole(count(table))}`);
  return h("nav.tabs", { "aria-label": "State" }, Object.entries(STATES).map(tab));
}

function whereForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    const address = addressWith({ where: event.target.where.value.trim(), skip: "" });
    if (address === addressWith({})) model.refresh(true);
    else location.hash = address;
  };
  const input = { name: "where", value: here().where ?? "", placeholder: "kind = 'sms' AND u_attempt > 2", spellcheck: "false", autocapitalize: "off" };
  return h("form.where", { onsubmit }, h("label", null, "WHERE", h("input", input)), h("button", null, "Find"));
}

function pageOfRows(opened, { rows, matches, size, isDeflected }) {
  if (isDeflected) return remark("A proc sends reads of this table elsewhere, so its own rows cannot be shown.");
  const [, { skip: skipped, ...chosen }] = wanted(), skip = Number(skipped), end = skip + rows.length;
  const total = chosen.where ? matches : STATES[chosen.state].count(opened.figures);
  const step = (label, to) => h("a.button", { key: label, href: addressWith({ skip: to }) }, label);
  const steps = [skip > 0 && step("Previous", Math.max(skip - size, 0)), rows.length > 0 && (total === null || end < total) && step("Next", end)];
  if (!rows.length) return [remark(whyNoRows(chosen, skip, total)), steps];
  const hasDelayed = !chosen.state && !chosen.where && opened.figures.Delayed > 0;
  const actions = allowedOn(opened, chosen).filter((action) => rows.some((row) => row.fits.includes(action)) || (action === "run" && hasDelayed));
  const summary = (row) => [
    h("a.preview", { href: addressWith({ row: row.id, created: row.created }), draggable: "false" }, row.preview),
    row.error && h("div.critical.error", null, row.error),
  ];
  const columns = [
    { label: "Row", isWide: true, cell: summary },
    { label: "State", cell: (row) => [h("div", null, row.state), hasAnEnd(row) && h("div.quiet", null, `ends ${fromNow(row.due)}`)] },
    { label: "Attempts", isNumber: true, cell: (row) => row.attempts || "–" },
    { label: "Created", isNumber: true, cell: (row) => fromNow(row.created) },
  ];
  const range = `${whole(skip + 1)} to ${whole(end)}${total === null || total < end ? "" : ` of ${whole(total)}`}`;
  const buttons = rowButtons(actions, chosen, { mayGoBack: rows.some((row) => row.mayGoBack) });
  return [
    h("div.bar", null, h("div.buttons", null, h("span.range", null, range), steps), h("div.buttons", { id: "actions" }, buttons)),
    grid(columns, rows, (row) => row.id),
  ];
}

function whyNoRows({ where, state }, skip, total) {
  if (total > skip) return "The rows have just left, or a ForceLimit or ForceOffset hides them.";
  if (skip) return "There are no more rows.";
  return where ? "No row matches." : state ? `No row is ${state}.` : "The table is empty.";
}

function oneRow(opened, row) {
  if (!row) return remark("This row has left the table.");
  const [, chosen] = wanted();
  const facts = {
    State: row.state,
    // A dead letter starts a new count in the table that it moves to.
    [row.source ? "Attempts here" : "Attempts"]: whole(row.attempts),
    Created: moment(row.created),
    [row.state === "leased" ? "Lease ends" : "Due"]: hasAnEnd(row) && moment(row.due),
    "Came from": row.source && linkTo("table", row.source),
  };
  const fact = ([label, value]) => value && h("div", { key: label }, h("dt", null, label), h("dd", null, value));
  const buttons = rowButtons(row.fits.filter((action) => allowedOn(opened, chosen).includes(action)), chosen, { row, mayGoBack: row.mayGoBack });
  return [
    h("div.bar", null, h("code.id", null, row.label), h("div.buttons", { id: "actions" }, buttons)),
    h("dl.facts", null, Object.entries(facts).map(fact)),
    row.error && section("Error", h("pre.critical", { id: "error" }, row.error)),
    row.body && section(`Body (${row.body.form})`, h("pre", { id: "body" }, row.body.shown)),
    section("The whole row", h("pre", { id: "json" }, row.json)),
  ];
}
