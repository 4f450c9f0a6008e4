// "Was joining worth it?", claiming no more than the rows can show.

import { bar, byId, html, quiet, update } from "./elements.js";
import { capital, count, listed, percent } from "./wording.js";

const FEW_ROWS = 200;
const VERDICTS = {
  better: "Yes. What this peer serves does clearly better.",
  worse: "Not on these rows. The model fitted alone does better.",
  mixed: "It depends. It brought new labels, and does worse on these rows.",
  close: "Too close to call. The gap could be chance.",
  broader: "Yes. It brought labels that this peer could never learn alone.",
};

export function showComparison({ comparison, state, data, metrics, task_file }) {
  byId("comparison").parentElement.hidden = task_file != null || Boolean(metrics?.of_spans);
  const gain = comparison?.gain;
  update("comparison", [gain, comparison?.scored_on, state, data], (node) => {
    if (!gain) {
      delete node.dataset.verdict;
      return quiet(whyNone(state, data));
    }
    node.dataset.verdict = verdict(gain);
    return [
      html("p", { class: "verdict" }, VERDICTS[node.dataset.verdict]),
      html("p", {}, gain.summary),
      pair(capital(gain.measure), gain.shared, gain.alone),
      gain.new_labels.length > 0 && quiet(`Alone, this peer could never answer ${listed(gain.new_labels)}.`),
      quiet(method(gain, comparison.scored_on)),
    ];
  });
}

function whyNone(state, data) {
  if (!data && state !== "preparing")
    return "This peer has no rows of its own, so there is nothing to compare.";
  if (state === "done" || state === "failed") return "No comparison was made for the served version.";
  return "Once there is a shared model, it is set beside one fitted on this peer's rows alone.";
}

function verdict({ alone, shared, margin, new_labels }) {
  if (shared - alone > margin) return "better";
  if (alone - shared > margin) return new_labels.length > 0 ? "mixed" : "worse";
  return new_labels.length > 0 ? "broader" : "close";
}

const pair = (title, shared, alone) =>
  html(
    "div",
    { class: "pair" },
    html("h3", {}, title),
    html("span", {}, "Served"),
    bar(shared),
    html("b", {}, percent(shared)),
    html("span", {}, "Alone"),
    bar(alone, "muted"),
    html("span", {}, percent(alone)),
  );

const method = ({ rows }, scoredOn) =>
  (scoredOn === "cross-validation"
    ? `Measured by cross-validation on this peer's ${count(rows, "row")}.`
    : `Measured on ${count(rows, `${scoredOn} row`)}.`) +
  (rows < FEW_ROWS ? " That is few, so the margin is wide." : "") +
  " The lone model is a quick one: only its last layer is fitted.";
