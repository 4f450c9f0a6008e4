// "Was joining worth it?", claiming no more than the rows can show.

import { bar, html, quiet, update } from "./elements.js";
import { count, listed, percent } from "./wording.js";

const SCORES = [
  ["accuracy", "Accuracy"],
  ["macro_f1", "Macro-F1"],
];
const FEW_ROWS = 200;
const VERDICTS = {
  better: "Yes. The shared model does clearly better.",
  worse: "Not on these rows. The model fitted alone does better.",
  mixed: "It depends. One score rose, and the other fell.",
  close: "Too close to call. The gap could be chance.",
  broader: "Joining brought labels that this peer could never learn alone.",
};

export function showComparison({ comparison, labels, state, data }) {
  update("comparison", [comparison, labels, state, data], (node) => {
    if (!comparison) {
      delete node.dataset.verdict;
      return quiet(whyNone(state, data));
    }
    const own = new Set(comparison.labels_alone);
    const unknown = labels.filter((label) => !own.has(label));
    node.dataset.verdict = verdict(comparison, unknown);
    return [
      html("p", { class: "verdict" }, VERDICTS[node.dataset.verdict]),
      SCORES.map(([field, title]) => pair(title, comparison.shared[field], comparison.alone[field])),
      cautions(comparison, unknown, state).map((caution) => quiet(caution)),
    ];
  });
}

function whyNone(state, data) {
  if (!data && state !== "preparing")
    return "This peer has no rows of its own, so there is nothing to compare.";
  if (state === "done" || state === "failed") return "No comparison was made in this run.";
  return "Once there is a shared model, it is set beside one fitted on this peer's rows alone.";
}

function verdict({ alone, shared, scored_on }, unknown) {
  // Own rows hold none of the missing labels, so they can't show what those are worth.
  if (unknown.length > 0 && scored_on === "validation") return "broader";
  const clear = (one, other) =>
    SCORES.some(([field]) => one[field] - other[field] > chance(one[field], other[field], shared.rows));
  const [rose, fell] = [clear(shared, alone), clear(alone, shared)];
  if (rose) return fell ? "mixed" : "better";
  return fell ? "worse" : "close";
}

// Half the 95% interval of a gap between two shares (Agresti and Caffo). It is cautious for two models
// scored on the same rows, and only a rough guide for macro-F1.
function chance(one, other, rows) {
  const variance = (share) => {
    const smoothed = (share * rows + 1) / (rows + 2);
    return (smoothed * (1 - smoothed)) / (rows + 2);
  };
  return 1.96 * Math.sqrt(variance(one) + variance(other));
}

const pair = (title, shared, alone) =>
  html(
    "div",
    { class: "pair" },
    html("h3", {}, title),
    html("span", {}, "Shared"),
    bar(shared),
    html("b", {}, percent(shared)),
    html("span", {}, "Alone"),
    bar(alone, "muted"),
    html("span", {}, percent(alone)),
  );

function cautions({ shared, scored_on }, unknown, state) {
  const own = scored_on === "validation";
  const rows = own
    ? `${count(shared.rows, "validation row")} of this peer's own`
    : count(shared.rows, "test row");
  return [
    unknown.length > 0 &&
      `Alone, this peer could never answer ${listed(unknown)}.` +
        (own ? " Its own rows never ask for that, so these scores flatter the lone model." : "") +
        (own ? " For a fair contest, give --test a file with every label." : ""),
    `Both are scored on ${rows}.` +
      (shared.rows < FEW_ROWS ? " That is few, so the scores are noisy." : "") +
      " The lone model is a quick one: only its last layer is fitted." +
      (state === "training" ? " The shared one is still learning." : ""),
  ].filter(Boolean);
}
