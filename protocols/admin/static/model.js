// All that the page knows. Views read it, and whoever changes it calls redraw().

import { clockTime, duration, short } from "./format.js";

export const model = {
  // The latest answer to api/state, and one from about a second before.
  state: null,
  earlier: null,
  // Why the state is not current: { label, detail }.
  fault: null,
  // The latest answer of the row browser, and the outcome of the last action.
  browsed: null,
  notice: null,
  // The time on a chart that the pointer is at.
  pointedAt: null,
  // Set by app.js.
  redraw: null,
  refresh: null,
};

export const KINDS = ["server", "table", "proc", "worker"];
export const held = (table) => table.Ready + table.Leased + table.Delayed;
export const departed = (table) => table.Inserted - held(table);
export const thing = (kind, name) => model.state.things.get(`${kind}:${name}`);
export const alertsOf = (kind, name) => model.state.alertsById.get(`${kind}:${name}`) ?? [];
export const severityOf = (kind, name) => alertsOf(kind, name)[0]?.Severity ?? "";

export function accept(fresh) {
  const { state, earlier, fault } = model;
  // A rate over a moment would jump about, and one across a fault would be an average of it.
  if (fault) model.earlier = null;
  else if (!earlier || fresh.now - state.now > 0.5) model.earlier = state;
  const pairs = KINDS.flatMap((kind) => fresh[`${kind}s`].map((each) => [`${kind}:${each.Name}`, { kind, ...each }]));
  const alertsById = new Map();
  for (const alert of fresh.alerts) {
    const id = `${alert.Kind}:${alert.Name}`;
    alertsById.set(id, [...(alertsById.get(id) ?? []), alert]);
  }
  Object.assign(model, { state: { ...fresh, things: new Map(pairs), alertsById }, fault: null });
}

// `read` is a counter's column, or a function that gives a count. Null if it is not known.
export function perSecond(kind, name, read) {
  const { state, earlier, fault } = model, before = earlier?.things.get(`${kind}:${name}`);
  if (fault || !before) return null;
  const [then, now] = [before, thing(kind, name)].map((each) => (typeof read === "string" ? each[read] : read(each)));
  return Math.max(now - then, 0) / (state.now - earlier.now || 1);
}

export const spellRate = (value) => (value === null ? "–" : `${short(value)}/s`);
export const rate = (...counter) => spellRate(perSecond(...counter));

// "in 5 min" or "3 s ago", by the service's clock. Text that is no time stays as it is.
export function fromNow(timestamp) {
  const ms = Date.parse(timestamp), ahead = ms - model.state.now * 1000;
  if (Number.isNaN(ms)) return timestamp ?? "";
  if (model.fault) return clockTime(ms);
  return ahead > 0 ? `in ${duration(ahead + 999)}` : `${duration(-ahead)} ago`;
}

export function moment(timestamp) {
  const ms = Date.parse(timestamp);
  return Number.isNaN(ms) || model.fault ? fromNow(timestamp) : `${clockTime(ms)} (${fromNow(timestamp)})`;
}
