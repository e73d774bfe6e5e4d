// The first view: what is wrong, how much is moving, and the way that it goes.

import { addressOf, here } from "./address.js";
import { charts } from "./chart.js";
import { h } from "./dom.js";
import { card, flow, MOST_IN_A_FLOW, visibleEdges } from "./flow.js";
import { counted, size, whole } from "./format.js";
import { families } from "./graph.js";
import { KINDS, model } from "./model.js";
import { alertList, heading, isWanted, linkTo, remark, section, tiles, wantedName } from "./parts.js";

const MOST_ALERTS = 5, MOST_FLOWS = 12, MOST_SHARING = 4;
const SHELVES = { server: "Servers", table: "Tables", proc: "Procs", worker: "Workers" };

export function overview() {
  const { alerts, tables, status } = model.state, more = alerts.length - MOST_ALERTS;
  const sum = (column) => tables.reduce((total, table) => total + table[column], 0);
  const totals = {
    ...Object.fromEntries(["Ready", "Leased", "Delayed", "Refused"].map((column) => [column, sum(column)])),
    Memory: status.Max_memory ? size(status.Resident_bytes) : null,
    Journal: status.Journal_bytes === null ? "none" : size(status.Journal_bytes),
  };
  return [
    alertList(alerts.slice(0, MOST_ALERTS)),
    more > 0 && h("p.more", null, h("a", { href: "#/alerts" }, `${counted(more, "more alert")}`)),
    tables.length > 0 ? h("div.summary", null, tiles(totals), charts("")) : whyNoTables(),
    heading(["Flow", h("small.quiet", null, " Failed rows follow the dashes.")]),
    graph(),
  ];
}

export function whyNoTables() {
  const { isStandby, nodes, seesAll, user } = model.state, leader = nodes.find((node) => node.Role === "leader");
  if (isStandby) return remark(`This node is a standby. The tables are on the leader${leader ? `, ${leader.Name}` : ""}.`);
  if (seesAll) return remark("There are no tables yet. Make one with CREATE TABLE jobs; in uniform shell.");
  return remark(user ? `No table matches the Tables option of user ${user}.` : "There are no tables yet.");
}

// A dead-letter table that many share would join them all into one drawing. Gives how many share each.
function sharedTables(edges) {
  const sources = new Map();
  for (const [, to, kind] of edges) if (kind === "failure") sources.set(to, (sources.get(to) ?? 0) + 1);
  return new Map([...sources].filter(([, count]) => count > MOST_SHARING));
}

function graph() {
  const { things } = model.state, wanted = wantedName(), allEdges = visibleEdges(), shared = sharedTables(allEdges);
  const edges = allEdges.filter(([, to, kind]) => kind !== "failure" || !shared.has(to));
  const matches = (id) => isWanted(wanted, things.get(id).Name);
  const all = families(edges), joined = new Set(all.flat());
  // Where a family is too large to draw whole, its matches come first.
  const found = all.filter((ids) => ids.some(matches)).map((ids) => [...new Set([...ids.filter(matches), ...ids])]);
  const loose = [...things.keys()].filter((id) => !joined.has(id) && matches(id));
  const shelf = (kind) => {
    const ids = loose.filter((id) => things.get(id).kind === kind), more = ids.length - MOST_IN_A_FLOW;
    const list = h("a", { href: addressOf({ view: `${kind}s`, filter: here().filter }) }, counted(more, `more ${kind}`));
    const cards = h("div.shelf", null, ids.slice(0, MOST_IN_A_FLOW).map((id) => card(id)));
    const title = found.length && kind !== "server" ? `Other ${kind}s` : SHELVES[kind];
    return ids.length > 0 && section(title, cards, more > 0 && h("p.more", null, list));
  };
  return h(
    "div",
    { id: "graph" },
    found.slice(0, MOST_FLOWS).map((ids) => flow(ids, edges)),
    [...shared].map(([id, count]) => remark(`Failed rows from ${whole(count)} places go to `, linkTo("table", things.get(id).Name), ". Its own view draws them.")),
    found.length > MOST_FLOWS && remark(`${whole(found.length - MOST_FLOWS)} more flows are not drawn. Filter by name to find one.`),
    [...KINDS.slice(1), KINDS[0]].map(shelf),
    wanted && !found.length && !loose.length && remark("Nothing has such a name."),
  );
}
