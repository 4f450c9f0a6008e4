// Accuracy, macro-F1 and loss: the latest value of each, above its curve.

import { chart } from "./chart.js";
import { byId, html, quiet, say, update } from "./elements.js";
import { WIDEST_MARGIN, marginOf, rowsOf, share, stated } from "./margins.js";
import { showTaskScores } from "./task.js";
import { versionOf } from "./versions.js";
import { capital, count, percent, significant } from "./wording.js";

const SHARE = { format: percent, tick: (share) => `${significant(100 * share, 3)}%`, ceiling: 1 };
const SCORES = [
  {
    ...SHARE,
    field: "accuracy",
    baseline: (metrics) => [metrics.majority_accuracy, marginOf(metrics, "majority_accuracy")],
    title: "Accuracy",
    meaning: "The share of texts that it labels correctly.",
  },
  {
    ...SHARE,
    field: "macro_f1",
    baseline: (metrics) => [metrics.majority_macro_f1, marginOf(metrics, "majority_macro_f1")],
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
// In place of the accuracy, where a text may have several labels.
const MICRO_F1 = {
  ...SHARE,
  field: "micro_f1",
  baseline: (metrics) => [majorityMicroF1(metrics), 2 * marginOf(metrics, "majority_accuracy")],
  title: "Micro-F1",
  meaning: "Counts every tag that is missed or wrongly given.",
};
const OF_SPANS = [
  { ...MICRO_F1, baseline: null, meaning: "An entity counts only if its span and kind are exactly right." },
  { ...SCORES[1], baseline: null, meaning: "Counts rare kinds as much as common ones." },
  SCORES[2],
];
const NOISE_NOTE =
  " The counts carry noise for privacy. Each margin holds in 99 of 100 draws of that noise, and a score that it swamps is withheld.";
const SHARED_NOTE = " These are the shared model's scores, and not those of what this peer serves.";
const MIN_CHART_PX = 240;
const GAP_PX = 28; // as in figures.css

export function showScores(status) {
  const room = byId("curves").clientWidth;
  const columns = room >= 3 * MIN_CHART_PX + 2 * GAP_PX ? 3 : 1;
  const width = (room - (columns - 1) * GAP_PX) / columns;
  if (status.task_file) return showTaskScores(status, columns, width);

  const { metrics, test } = status;
  const latest = metrics ?? test;
  const history = metrics ? latestRun(status.history) : [];
  say("scores-source", source(status));
  byId("test").hidden = !(metrics && test);
  say("test", test && testSummary(test, versionOf(status, "test")));

  const lastRound = Math.max(status.rounds, history.at(-1)?.round ?? 0, 1);
  update("curves", [latest, history, lastRound, width], (node) => {
    node.style.setProperty("--columns", columns);
    const scores = latest?.of_spans ? OF_SPANS : latest?.micro_f1 == null ? SCORES : [MICRO_F1, ...SCORES.slice(1)];
    return latest && scores.map((score) => figure(score, latest, history, lastRound, width));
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

const measured = (version) => (version ? `${capital(version)}, measured` : "Measured");

function source(status) {
  const { metrics, test, state, history, scored_version } = status;
  if (metrics) {
    const earlier = state === "done" && metrics.round < history.at(-1)?.round;
    return (
      `${measured(versionOf(status, "metrics") ?? (scored_version && `version ${scored_version}`))} after round ${metrics.round} on ${rowsOf(metrics, "validation row")}, ` +
      "which the members keep out of training." +
      (status.answers?.labels === "own" || status.answers?.metrics ? SHARED_NOTE : "") +
      (metrics.margins ? NOISE_NOTE : "") +
      (earlier ? " That round's model is the one that was kept, as later rounds did no better." : "")
    );
  }
  if (test) return `${measured(versionOf(status, "test"))} on the ${count(test.rows, "row")} of this peer's test file.`;
  const over = state === "done" || state === "failed";
  return over ? "No scores were measured. Start the peer with --test FILE to get some." : "No scores yet.";
}

// For tags, the accuracy is the share of right ones among those given or due, from which F1 follows.
const majorityMicroF1 = ({ majority_accuracy }) => (2 * majority_accuracy) / (1 + majority_accuracy);

function testSummary(test, version) {
  const [first, baseline] =
    test.micro_f1 == null
      ? [`accuracy ${percent(test.accuracy)}`, test.majority_accuracy]
      : [`micro-F1 ${percent(test.micro_f1)}`, majorityMicroF1(test)];
  return (
    `On this peer's test file of ${count(test.rows, "row")}${version ? `, for ${version}` : ""}: ` +
    `${first} and macro-F1 ${percent(test.macro_f1)}, ` +
    (test.of_spans
      ? "over exact spans."
      : `against ${percent(baseline)} and ${percent(test.majority_macro_f1)} for always guessing the commonest label.`)
  );
}

function figure(score, latest, history, lastRound, width) {
  const stands = (metrics) => marginOf(metrics, score.field) <= WIDEST_MARGIN;
  const points = stands(latest) ? history.filter(stands).map((entry) => [entry.round, entry[score.field]]) : [];
  const marked = [latest.round, latest[score.field]];
  const [guessed, margin] = score.baseline?.(latest) ?? [null, 0];
  const baseline = margin <= WIDEST_MARGIN ? guessed : null;
  return html(
    "figure",
    { "data-score": score.field, "data-points": points.length },
    html(
      "figcaption",
      {},
      html("h3", {}, score.title),
      html("p", { id: score.field.replace("_", "-"), class: "big" }, stated(latest, score.field)),
      quiet(score.meaning),
    ),
    points.length > 0 && chart({ ...score, points, marked, baseline, lastRound, width }),
    baseline != null && html("p", { class: "quiet legend" }, `Guessing the commonest: ${share(baseline, margin)}`),
  );
}
