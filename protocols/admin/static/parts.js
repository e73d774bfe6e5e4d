// The pieces that views have in common.

import { addressWith, here, pageOf } from "./address.js";
import { h } from "./dom.js";
import { whole } from "./format.js";
import { model, moment, severityOf, thing } from "./model.js";

export const remark = (...text) => h("p.remark", null, ...text);
export const button = (label, onclick, kind) => h("button", { key: label, type: "button", class: kind, onclick }, label);
export const section = (title, ...content) => h("section", { key: title }, h("h3", null, title), ...content);

// A name is never cut, since names often differ in one letter. It wraps after its separators.
export const wrappable = (name) => name.split(/(?<=[_.:/])/).map((piece, at) => [at > 0 && h("wbr"), piece]);

// Plain text if there is no such thing to be seen.
export function linkTo(kind, name, label = name) {
  const own = name.replace(/^@/, "");
  if (!thing(kind, own)) return h("span.name", null, label);
  return h("a.name", { href: pageOf(kind, own), class: severityOf(kind, own) }, wrappable(label));
}

export function alertList(alerts, areLinks = true) {
  const item = ({ Alert, Severity, Kind, Name, Detail, Until }) =>
    h(
      "li",
      { key: `${Alert} ${Kind} ${Name}`, class: Severity },
      h("span.severity", null, Severity),
      h(
        "span.what",
        null,
        areLinks && [h("a", { href: Name ? pageOf(Kind, Name) : "#/nodes" }, Name ? `${Kind} ${Name}` : "service"), ": "],
        h("span.detail", null, Detail),
        Until && h("span.until", null, `; next try at ${moment(Until)}`),
      ),
    );
  return alerts.length > 0 && h("ul.alerts", null, alerts.map(item));
}

export const wantedName = () => (here().filter ?? "").trim().toLowerCase();
export const isWanted = (wanted, ...names) => names.some((name) => name.toLowerCase().includes(wanted));

export function heading(title) {
  const oninput = ({ target }) => {
    history.replaceState(null, "", addressWith({ filter: target.value }));
    model.redraw();
  };
  const label = "Filter by name";
  const filter = { id: "filter", type: "search", placeholder: label, "aria-label": label, value: here().filter ?? "" };
  return h("div.heading", null, h("h2", null, title), h("input", { ...filter, oninput }));
}

export function tiles(figures) {
  const tile = ([label, value]) =>
    h("div", { key: label }, h("dt", null, label), h("dd", null, typeof value === "number" ? whole(value) : value));
  return h("dl.tiles", null, Object.entries(figures).filter(([, value]) => value !== null).map(tile));
}

// Those columns of a SHOW that are set, under their own names.
export function figureList(record) {
  const isSet = (value) => value && value !== -1 && !["{}", "[]"].includes(JSON.stringify(value));
  const spelt = (value) => (typeof value === "object" ? JSON.stringify(value) : value.toLocaleString("en"));
  const pair = ([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, spelt(value)));
  return h("dl.figures", null, Object.entries(record).filter(([, value]) => isSet(value)).map(pair));
}

export function notice() {
  const { text, isBad } = model.notice ?? {};
  return h("p.notice", { role: "status", class: isBad && "critical", hidden: !text }, text);
}

export function missing(kind, name) {
  const why = model.state.seesAll ? "It may have been dropped." : "It was dropped, or is not yours to see.";
  return [h("h2", null, name), h("p.notice.warning", null, `There is no such ${kind}. ${why}`)];
}

// A column is { label, cell } and perhaps `isNumber`, `isWide` or `order`, by which it can be sorted.
// On a phone each row is a block, in which a cell carries its label.
export function grid(columns, records, keyOf) {
  const classOf = (column) => (column.isNumber ? "number" : column.isWide ? "wide" : "");
  const title = ({ label, order }) => {
    const isChosen = (here().sort ?? columns[0].label) === label;
    return order ? h("a", { href: addressWith({ sort: label }), "aria-current": isChosen && "true" }, label) : label;
  };
  const head = columns.map((column) => h("th", { key: column.label, class: classOf(column) }, title(column)));
  const cell = (record, column) =>
    h("td", { key: column.label, class: classOf(column), "data-label": column.label }, column.cell(record));
  const row = (record) => h("tr", { key: keyOf(record) }, columns.map((column) => cell(record, column)));
  return h("table.grid", null, h("thead", null, h("tr", null, head)), h("tbody", null, records.map(row)));
}
