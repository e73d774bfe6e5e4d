// One table: its figures, its rows, and what it is joined to.

import { pushButton } from "./actions.js";
import { charts } from "./chart.js";
import { h } from "./dom.js";
import { neighbourhood } from "./flow.js";
import { counted, duration } from "./format.js";
import { alertsOf, departed, model, rate, thing } from "./model.js";
import { whyNoTables } from "./overview.js";
import { alertList, figureList, linkTo, missing, notice, remark, section, tiles } from "./parts.js";
import { rowBrowser } from "./rows.js";

export function table(name) {
  const { isStandby, workers } = model.state, brief = thing("table", name);
  if (!brief) return isStandby ? whyNoTables() : missing("table", name);
  const opened = model.state.table?.figures.Name === name && model.state.table;
  const title = h("h2", null, h("span.quiet", null, "table "), name);
  if (!opened) return [h("div.heading", null, title), remark("Reading…")];
  const { Name, ...figures } = opened.figures, joined = neighbourhood("table", name);
  const stuck = workers.filter((worker) => worker.Table === name).flatMap((worker) => alertsOf("worker", worker.Name));
  const headline = {
    In: rate("table", name, "Inserted"),
    Out: rate("table", name, departed),
    Oldest: brief.Ready ? duration(brief.OldestMs) : "–",
    "Clients waiting": brief.Waiting,
  };
  return [
    h("div.heading", null, title, opened.may.includes("push") && pushButton(name)),
    alertList([...alertsOf("table", name), ...stuck]),
    opened.readsGoOn.map(whereReadsGo),
    notice(),
    h(
      "div.columns",
      null,
      opened.may.includes("peek") ? rowBrowser(opened) : h("section.panel", null, remark("You may not read this table's rows.")),
      h("aside", null, tiles(headline), charts(name), h("details", null, h("summary", null, "Counters and options"), figureList(figures))),
    ),
    joined && section("Flow", joined),
  ];
}

function whereReadsGo({ table, ifEmpty }) {
  const other = thing("table", table), lead = ifEmpty ? "A read that finds nothing here goes on to " : "A proc sends reads to ";
  return h("p.notice.elsewhere", { key: table }, lead, linkTo("table", table), other && `, which has ${counted(other.Ready, "row")} ready`, ".");
}
