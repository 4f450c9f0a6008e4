// Accuracy, macro-F1 and loss: the latest value of each, above its curve.

import { chart } from "./chart.js";
import { byId, html, quiet, say, update } from "./elements.js";
import { count, percent, significant } from "./wording.js";

const SHARE = { format: percent, tick: (share) => `${significant(100 * share, 3)}%`, ceiling: 1 };
const SCORES = [
  {
    ...SHARE,
    field: "accuracy",
    baseline: "majority_accuracy",
    title: "Accuracy",
    meaning: "The share of texts that it labels correctly.",
  },
  {
    ...SHARE,
    field: "macro_f1",
    baseline: "majority_macro_f1",
    title: "Macro-F1",
    meaning: "Counts rare labels as much as common ones.",
  },
  {
    field: "loss",
    title: "Loss",
    meaning: "How far off its answers are. Lower is better.",
    format: (loss) => loss.toFixed(3),
    tick: (loss) => significant(loss, 3),
    ceiling: Infinity,
  },
];
const MIN_CHART_PX = 240;
const GAP_PX = 28; // as in figures.css

export function showScores(status) {
  const { metrics, test } = status;
  const latest = metrics ?? test;
  const history = metrics ? latestRun(status.history) : [];
  say("scores-source", source(status));
  byId("test").hidden = !(metrics && test);
  say("test", test && testSummary(test));

  const room = byId("curves").clientWidth;
  const columns = room >= 3 * MIN_CHART_PX + 2 * GAP_PX ? 3 : 1;
  const width = (room - (columns - 1) * GAP_PX) / columns;
  const lastRound = Math.max(status.rounds, history.at(-1)?.round ?? 0, 1);
  update("curves", [latest, history, lastRound, width], (node) => {
    node.style.setProperty("--columns", columns);
    return latest && SCORES.map((score) => figure(score, latest, history, lastRound, width));
  });
}

// Rounds count from 0 in each run, and a curve must not double back.
const latestRun = (history) =>
  history.slice(
    Math.max(
      0,
      history.findLastIndex((entry, k) => k > 0 && entry.round < history[k - 1].round),
    ),
  );

function source({ metrics, test, state }) {
  if (metrics) {
    return (
      `Measured after round ${metrics.round} on ${count(metrics.rows, "validation row")}, ` +
      "which the members keep out of training."
    );
  }
  if (test) return `Measured on the ${count(test.rows, "row")} of this peer's test file.`;
  const over = state === "done" || state === "failed";
  return over ? "No scores were measured. Start the peer with --test FILE to get some." : "No scores yet.";
}

const testSummary = (test) =>
  `On this peer's test file of ${count(test.rows, "row")}: accuracy ${percent(test.accuracy)} and macro-F1 ` +
  `${percent(test.macro_f1)}, against ${percent(test.majority_accuracy)} and ` +
  `${percent(test.majority_macro_f1)} for always guessing the commonest label.`;

function figure(score, latest, history, lastRound, width) {
  const points = history.map((entry) => [entry.round, entry[score.field]]);
  const baseline = score.baseline ? latest[score.baseline] : null;
  return html(
    "figure",
    { "data-score": score.field, "data-points": points.length },
    html(
      "figcaption",
      {},
      html("h3", {}, score.title),
      html("p", { id: score.field.replace("_", "-"), class: "big" }, score.format(latest[score.field])),
      quiet(score.meaning),
    ),
    points.length > 0 && chart({ ...score, points, baseline, lastRound, width }),
    baseline != null && html("p", { class: "quiet legend" }, `Guessing the commonest: ${percent(baseline)}`),
  );
}
