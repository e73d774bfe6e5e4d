// How servers, tables, procs and workers are joined, and where each goes in a drawing of that.

// Each is [from, to], and then a class if its rows have failed, or are pulled from elsewhere.
export function edgesOf({ servers, tables, procs, workers }) {
  const table = (name) => `table:${name?.replace(/^@/, "")}`, edges = [];
  for (const s of servers) if (s.Table) edges.push([`server:${s.Name}`, table(s.Table)]);
  for (const t of tables) {
    if (t.GroupOf) edges.push([table(t.GroupOf), table(t.Name)]);
    if (t.DeadLetterTable) edges.push([table(t.Name), table(t.DeadLetterTable), "failure"]);
  }
  for (const p of procs) {
    const proc = `proc:${p.Name}`;
    const [from, to] = p.Type.startsWith("DEFLECT_READ") ? [p.Dest, p.Src] : [p.Src, p.Dest];
    if (from) edges.push([table(from), proc]);
    if (to) edges.push([proc, table(to)]);
  }
  for (const w of workers) {
    const worker = `worker:${w.Name}`, own = [table(w.Table), worker];
    const replies = w.ReplyTable && [worker, table(w.ReplyTable)], pulls = w.Mode?.endsWith("PULL") || w.Type === "CRON";
    edges.push(pulls ? [...own.reverse(), "pulled"] : own);
    if (replies) edges.push(pulls ? replies.reverse() : replies);
    if (w.Writes) edges.push([worker, table(w.Writes)]);
    if (w.DestTable) edges.push([worker, table(w.DestTable), "failure"]);
  }
  return edges;
}

// The sets of things that edges join.
export function families(edges) {
  const neighbours = new Map(edges.flatMap(([from, to]) => [[from, []], [to, []]]));
  for (const [from, to] of edges) {
    neighbours.get(from).push(to);
    neighbours.get(to).push(from);
  }
  const left = new Set(neighbours.keys()), found = [];
  for (const first of left) {
    const family = new Set([first]);
    for (const id of family) {
      left.delete(id);
      for (const other of neighbours.get(id)) family.add(other);
    }
    found.push([...family]);
  }
  return found;
}

// A column is the longest way from a start, leaving out the edges that close a loop.
function columnsOf(ids, edges) {
  const order = [], seen = new Set();
  const visit = (id) => {
    if (seen.has(id)) return;
    seen.add(id);
    for (const [from, to] of edges) if (from === id) visit(to);
    order.unshift(id);
  };
  const starts = ids.filter((id) => !edges.some(([, to]) => to === id));
  const pullers = edges.filter(([, , kind]) => kind === "pulled").map(([from]) => from);
  [...starts, ...pullers, ...ids].forEach(visit);
  const columns = new Map();
  for (const id of order) {
    const before = edges.filter(([from, to]) => to === id && columns.has(from));
    columns.set(id, Math.max(-1, ...before.map(([from]) => columns.get(from))) + 1);
  }
  return columns;
}

// Each node takes the highest row that is free, and that no edge passes through.
export function placesOf(ids, edges) {
  const columns = columnsOf(ids, edges), places = new Map(), taken = new Set();
  const farthest = (id) =>
    Math.max(columns.get(id), ...edges.filter(([from]) => from === id).map(([, to]) => columns.get(to) - 1));
  for (const id of [...ids].sort((a, b) => columns.get(a) - columns.get(b))) {
    const column = columns.get(id);
    const parents = edges.filter(([from, to]) => to === id && places.has(from));
    let row = parents.length ? Math.min(...parents.map(([from]) => places.get(from).row)) : 0;
    while (taken.has(`${column},${row}`)) row++;
    for (let at = column; at <= farthest(id); at++) taken.add(`${at},${row}`);
    places.set(id, { column, row });
  }
  return places;
}
