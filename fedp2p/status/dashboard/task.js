// A task file's own scores, in place of all that is about labels and texts.

import { chart } from "./chart.js";
import { byId, html, quiet, say, update } from "./elements.js";
import { count, significant } from "./wording.js";

export const figure = (value) => (value == null ? "–" : significant(value, 4));

// The task's own, and then the loss.
export const figuresOf = ({ scores, loss }) => [...scores, { name: "loss", better: "lower", value: loss }];

export function showTask({ task_file }) {
  byId("try-title").closest("section").hidden = task_file != null;
}

export function showTaskScores(status, columns, width) {
  const { scores, test_scores, score_history, scored_version } = status;
  const of = scored_version ? `Version ${scored_version}, measured` : "Measured";
  const rows = scores && count(scores.rows, "validation row");
  say("scores-source", scores ? `${of} after round ${scores.round} on ${rows}, which the members keep out of training.` : "No scores yet.");
  byId("test").hidden = !test_scores;
  const tested = test_scores && figuresOf(test_scores).map(({ name, value }) => `${name} ${figure(value)}`);
  say("test", tested && `On this peer's test file of ${count(test_scores.rows, "row")}: ${tested.join(", ")}.`);
  const lastRound = Math.max(status.rounds, score_history.at(-1)?.round ?? 0, 1);
  update("curves", [scores, score_history, lastRound, width], (node) => {
    node.style.setProperty("--columns", columns);
    return scores && figuresOf(scores).map((one, place) => curve(one, place, status, lastRound, width));
  });
}

function curve({ name, better, value }, place, { scores, score_history }, lastRound, width) {
  const points = score_history
    .map((entry) => [entry.round, figuresOf(entry)[place]?.value])
    .filter(([, one]) => one != null);
  const sizes = points.map(([, one]) => Math.abs(one));
  const scale = { floor: points.some(([, one]) => one < 0) ? -Infinity : 0, minSpan: 0.04 * Math.max(...sizes) || 1 };
  const tick = (one) => (Math.abs(one) >= 1e5 || (one && Math.abs(one) < 1e-3) ? one.toExponential(1) : significant(one, 3));
  return html(
    "figure",
    { "data-score": name, "data-points": points.length },
    html(
      "figcaption",
      {},
      html("h3", {}, name),
      html("p", { class: "big" }, figure(value)),
      quiet(better === "lower" ? "Lower is better." : "Higher is better."),
    ),
    points.length > 0 &&
      value != null &&
      chart({ title: name, points, marked: [scores.round, value], baseline: null, lastRound, width, format: figure, tick, ceiling: Infinity, scale }),
  );
}
