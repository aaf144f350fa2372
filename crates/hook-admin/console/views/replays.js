import { get, path, send } from "../api.js";
import { fill, h, redrawing } from "../dom.js";
import { number } from "../format.js";
import { link } from "../route.js";
import { action, badge, empty, heading, table, when } from "../widgets.js";
import { describe } from "./replay-dialog.js";

function status({ state, finished, progress }) {
  if (state === "cancelled") return state;
  if (!finished) return "running";
  return progress.failed ? "failed" : "done";
}

function progressOf({ selection, queued, total, progress: { completed, failed, cancelled } }) {
  const value = selection.into_core ? queued : completed + failed + cancelled;
  const text = selection.into_core ? `${number(queued)} written` : `${number(completed)} delivered`;
  return h(
    "div.row",
    h("progress", { value, max: total }),
    `${text} of ${number(total)}`,
    failed > 0 && `, ${number(failed)} failed`,
  );
}

const columns = {
  Started: (replay) => when(replay.timestamp),
  What: (replay) => describe(replay.selection),
  To: ({ selection, to_host }) =>
    selection.into_core ? "core" : (to_host ?? selection.endpoints.join(", ")) || "Their own endpoints",
  By: (replay) => replay.requested_by,
  Progress: progressOf,
  Status: (replay) => badge(status(replay)),
  "": (replay) =>
    !replay.finished && action(".danger", "Cancel", () => send("POST", path`replays/${replay.id}/cancel`)),
};

const nothing = () =>
  empty(
    "No replays",
    "Start one from an event, a search or the dead letters.",
    h("a.button", { href: link("dead-letters") }, "Dead letters"),
  );

export async function replays({ main, every }) {
  const list = h("section.card");
  const show = redrawing(list, (items) => (items.length ? table(columns, items) : nothing()));
  fill(main, heading("Replays", "Events that were sent again."), list);
  await every(1000, async () => show(await get("replays")));
}
