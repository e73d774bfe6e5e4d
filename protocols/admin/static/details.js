// One worker, proc or server.

import { pauseButton } from "./actions.js";
import { h } from "./dom.js";
import { neighbourhood } from "./flow.js";
import { nextRuns } from "./lists.js";
import { alertsOf, moment, rate, thing } from "./model.js";
import { alertList, figureList, missing, notice, section, tiles } from "./parts.js";

const HEADLINES = {
  worker: (w) => ({ State: w.State, Rate: rate("worker", w.Name, "Delivered"), "In hand": w.InHand, Delivered: w.Delivered, Retried: w.Retried, Failed: w.Failed }),
  proc: (p) => ({ State: p.Enabled ? "enabled" : "disabled", Rate: rate("proc", p.Name, "Matched"), Matched: p.Matched, Failed: p.Failed }),
  server: (s) => ({ Rate: rate("server", s.Name, "Answers"), Connections: s.Connections, Accepted: s.Accepted }),
};

export function details(kind, name) {
  const each = thing(kind, name);
  if (!each) return missing(kind, name);
  const { kind: _, Name, Latencies, LastError, LastErrorAt, NextRuns, mayPause, ...figures } = each;
  const joined = neighbourhood(kind, name);
  return [
    h("div.heading", null, h("h2", null, h("span.quiet", null, `${kind} `), name), pauseButton(each)),
    alertList(alertsOf(kind, name), false),
    notice(),
    tiles(HEADLINES[kind](each)),
    NextRuns && section("Next runs", nextRuns(each)),
    LastError && section("Last error", h("pre", null, LastError), LastErrorAt && h("p.quiet", null, moment(LastErrorAt))),
    joined && section("Flow", joined),
    section("Counters and options", figureList(figures)),
  ];
}
