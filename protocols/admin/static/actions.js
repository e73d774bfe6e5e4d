// The buttons that change something, and the dialog in which each is confirmed.

import { addressWith } from "./address.js";
import { change, look } from "./api.js";
import { h, patch } from "./dom.js";
import { counted, whole } from "./format.js";
import { model } from "./model.js";
import { button } from "./parts.js";

const dialog = document.querySelector("dialog");
const WORDS = {
  redrive: { verb: "Redrive", done: "Redrove", effect: "Each loses its error, and starts again at its first attempt." },
  run: { verb: "Run now", done: "Rescheduled", effect: "Each becomes ready, at the end of its priority's line." },
  edit: { verb: "Edit", done: "Edited", effect: "A column that you change or add is set, and the others stay as they are." },
  delete: { verb: "Delete", done: "Deleted", effect: "This cannot be undone." },
};

function report(text, isBad = false) {
  model.notice = { text, isBad };
  model.redraw();
}

const field = (label, control) => h("label", null, label, control);
const textBox = (name, value) => h("textarea", { name, value, rows: Math.min(value.split("\n").length + 2, 14), spellcheck: "false" });

// `perform` gets the form's fields, and gives the outcome. After an error the form stays, to be mended.
function confirm({ title, content, verb, isDestructive, perform }) {
  const show = (error, isBusy) => {
    const onsubmit = async (event) => {
      event.preventDefault();
      const fields = Object.fromEntries(new FormData(event.target));
      show("", true);
      try {
        report(await perform(fields));
        dialog.close();
      } catch (failure) {
        if (dialog.open) show(failure.message, false);
        else report(failure.message, true);
      }
      model.refresh(true);
    };
    const buttons = [
      h("button", { type: "button", autofocus: isDestructive, onclick: () => dialog.close() }, "Cancel"),
      h("button", { type: "submit", class: isDestructive ? "danger" : "primary", disabled: isBusy }, verb),
    ];
    const complaint = error && h("p.notice.critical", { role: "alert" }, error);
    patch(dialog, [h("form", { onsubmit }, h("h2", null, title), content, complaint, h("div.buttons", null, buttons))], false);
  };
  dialog.replaceChildren();
  show("", false);
  dialog.showModal();
}

addEventListener("hashchange", () => dialog.close());

// `chosen` is { table, state, where }, or with `row` just that one. `mayGoBack` is for a redrive.
async function actOnRows(action, chosen, { row, mayGoBack }) {
  const address = location.hash, { verb, done, effect } = WORDS[action];
  const typed = document.querySelector("[name=where]")?.value.trim() ?? "";
  if (!row && typed !== chosen.where) return report("The condition has changed. Press Find first, to see which rows it means.", true);
  let count, countedAt, tables;
  try {
    ({ count, countedAt, tables } = await look("preview", { ...chosen, action }));
  } catch (failure) {
    return report(failure.message, true);
  }
  if (location.hash !== address || dialog.open) return;
  if (!count) {
    model.refresh(true);
    return report(row ? "This row has left the table, or changed its state." : "No row matches that this could apply to.", true);
  }
  const rows = counted(count, "row"), body = row?.body?.editable ?? null, original = row?.columns ?? "{}";
  const option = (value, label) => h("option", { value }, label);
  const destinations = [mayGoBack && option("", "The table that each came from"), tables.map((table) => option(table, table))];
  const inputs = {
    redrive: field("To", h("select", { name: "to" }, destinations)),
    edit: [field("Columns, as JSON", textBox("text", original)), body !== null && field("Body", textBox("body", body))],
  };
  const scope = [chosen.state && `u_state: ${chosen.state}`, chosen.where, row && `u_id: ${row.label}`].filter(Boolean);
  const perform = async ({ body: newBody, ...fields }) => {
    const edits = action === "edit" ? { original, body: newBody === undefined || newBody === body ? null : newBody } : {};
    const touched = await change(action, { ...chosen, ...fields, ...edits, count, counted_at: countedAt });
    const outcome = `${done} ${touched === count ? rows : `${whole(touched)} of ${rows}`}.`;
    if (row && (action === "redrive" || action === "delete")) {
      // Unlike a change of location.hash, this keeps the notice.
      history.replaceState(null, "", addressWith({ row: "", created: "" }));
    }
    return outcome;
  };
  confirm({
    title: `${action === "run" ? `Run ${rows} now` : `${verb} ${rows}`} in ${chosen.table}?`,
    content: [h("pre", null, scope.join("\n") || "Every row"), h("p", null, effect), inputs[action]],
    verb: action === "run" ? `Run ${rows} now` : `${verb} ${rows}`,
    isDestructive: action === "delete",
    perform,
  });
}

export function rowButtons(actions, chosen, about) {
  const labelOf = (action) => (about.row ? WORDS[action].verb : { run: "Run all now" }[action] ?? `${WORDS[action].verb} all`);
  const offered = Object.keys(WORDS).filter((action) => actions.includes(action));
  return offered.map((action) => button(labelOf(action), () => actOnRows(action, chosen, about), action === "delete" && "danger"));
}

export function pushButton(table) {
  const perform = async ({ text }) => `Pushed ${counted(await change("push", { table, text }), "row")}.`;
  const content = [
    h("p", null, "It is a row like any other: it passes the table's procs, and consumers will take it."),
    field("The row, as JSON", textBox("text", '{\n  "test": true\n}')),
  ];
  return button("Push a test row", () => confirm({ title: `Push a row to ${table}`, content, verb: "Push", perform }));
}

export function pauseButton({ Name, Paused, mayPause }) {
  const onclick = async () => {
    try {
      await change(Paused ? "resume" : "pause", { worker: Name });
      report(`${Paused ? "Resumed" : "Paused"} ${Name}.`);
    } catch (failure) {
      report(failure.message, true);
    }
    model.refresh();
  };
  return mayPause && button(Paused ? "Resume" : "Pause", onclick);
}
