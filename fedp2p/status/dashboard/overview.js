// Who this peer is, what it is doing, and its own counts.

import { byId, html, plain, say, update, withCode } from "./elements.js";
import { bytes, capital, duration, percent, whole } from "./wording.js";

export function showOverview(status) {
  document.title = plain(`${status.name}: ${status.state} · fedp2p`);
  say("name", status.name);
  const serving = status.served_version ? ` · serving version ${status.served_version}` : "";
  say("federation", `Federation “${status.federation}” · ${status.mode} mode${serving}`);
  const model = status.model_hash ? ` · model ${status.model_hash.slice(0, 12)}` : "";
  const of = status.scored_version ? `, of version ${status.scored_version}` : ", in training";
  say("version", `fedp2p ${status.version}${model && model + of}`);
  showProgress(status);
  update("warnings", status.warnings, () =>
    status.warnings.map((warning) => html("li", { class: "notice" }, withCode(warning))),
  );
  update("traffic", [status.traffic, status.data, status.noisy_rows], () => counts(status));
  for (const note of document.querySelectorAll(".noisy-rows")) note.hidden = !status.noisy_rows;
}

function showProgress({ state, detail, progress, seconds_left, run }) {
  byId("state").dataset.state = state;
  say("state", capital(state));
  update("detail", detail, () => withCode(detail));
  const moving = progress != null && state !== "done" && state !== "failed";
  byId("progress").hidden = !moving;
  byId("progress").value = progress ?? 0;
  const left = seconds_left == null ? "" : ` · about ${duration(seconds_left)} left`;
  // Rounds may be counted over several runs, and the share is of one.
  const scope = state === "training" && run > 1 ? " of this run" : "";
  say("time-left", moving ? `${percent(progress, 0)}${scope}${left}` : "");
}

function counts({ traffic, data, noisy_rows }) {
  const entries = [
    data?.rows != null && ["Rows used", `${noisy_rows ? "about " : ""}${whole(data.rows)}`],
    data && ["Rows dropped", data.dropped == null ? "withheld" : whole(data.dropped)],
    data?.long_rows > 0 && ["Rows read in part", whole(data.long_rows)],
    ["Sent", bytes(traffic.sent_bytes)],
    ["Received", bytes(traffic.received_bytes)],
    traffic.refused_messages > 0 && ["Messages refused", whole(traffic.refused_messages)],
  ];
  return entries
    .filter(Boolean)
    .map(([name, value]) => html("div", {}, html("dt", { class: "quiet" }, name), html("dd", {}, value)));
}
