// Scores for each label, worst first.

import { showConfusions } from "./confusions.js";
import { bar, breakable, byId, html, quiet, say, table, update } from "./elements.js";
import { WIDEST_MARGIN } from "./margins.js";
import { sayVersion } from "./versions.js";
import { count, percent, whole } from "./wording.js";

const MAX_LISTED_LABELS = 200; // thousands of rows would be slow to draw, and too many to read
const SEARCHED_FROM = 13;
const ORDERS = {
  worst: (one, other) => !one.rows - !other.rows || one.f1 - other.f1 || other.rows - one.rows,
  rows: (one, other) => other.rows - one.rows,
  name: (one, other) => one.label.localeCompare(other.label, "en", { numeric: true }),
};

let chosen = null; // the rows to score on, once the reader has picked some
byId("label-rows").addEventListener("input", ({ target }) => (chosen = target.value));

export function showLabels(status) {
  const scored = { own: status.answers?.metrics, metrics: status.metrics, test: status.test };
  const choices = Object.keys(scored).filter((field) => scored[field]?.classes.length);
  const chooser = byId("label-rows");
  byId("labels-card").hidden = choices.length === 0;
  chooser.hidden = choices.length < 2;
  if (choices.length === 0) return;

  for (const option of chooser.options) option.hidden = !choices.includes(option.value);
  const field = choices.includes(chosen) ? chosen : choices[0];
  chooser.value = field;
  const metrics = scored[field];
  sayVersion("labels-version", status, field === "own" ? "answers" : field);
  const classes = metrics.classes
    .map((score, place) => ({
      ...score,
      place,
      tested: score.rows > 0 || metrics.confusion.some((answers) => answers[place] > 0),
    }))
    .filter(({ margin = 0 }) => margin <= WIDEST_MARGIN);
  showClasses(classes, metrics);
  showConfusions(metrics.margins ? { ...metrics, confusion: [] } : metrics, classes.toSorted(ORDERS.worst));
}

function showClasses(classes, metrics) {
  const search = byId("label-search");
  search.hidden = classes.length < SEARCHED_FROM;
  const wanted = search.hidden ? "" : spaced(search.value.trim().toLowerCase());
  const found = classes.filter(({ label }) => spaced(label).includes(wanted));
  const listed = found.sort(ORDERS[byId("label-order").value]).slice(0, MAX_LISTED_LABELS);
  const part = listed.length < classes.length ? `Showing ${whole(listed.length)} of ${count(classes.length, "label")}. ` : "";
  say("classes-note", part + (metrics.margins ? aboutTheNoise : aboutTheMean)(classes, metrics));
  update("classes", [listed, metrics.of_spans], () => listed.length > 0 && table("scores stacked", ["Label", metrics.of_spans ? "Entities" : "Rows", "Precision", "Recall", "F1"], listed.map(row)));
}

const spaced = (label) => label.replace(/[_-]/g, " ");

// A label with no rows counts as 0 if the model gave it to other rows. Without a matrix, only their number shows.
function aboutTheMean(classes, { macro_f1 }) {
  const withRows = classes.filter(({ rows }) => rows > 0).length;
  const sum = classes.reduce((total, { f1 }) => total + f1, 0);
  const counted = macro_f1 > 0 ? Math.round(sum / macro_f1) : withRows;
  const strays = counted - withRows;
  return (
    `Macro-F1, ${percent(macro_f1)}, is the mean F1 of ${count(counted, "label")}` +
    (strays > 0 ? `, with 0% for ${whole(strays)} that no row has and the model answered.` : ".")
  );
}

function aboutTheNoise(classes, metrics) {
  const swamped = metrics.classes.length - classes.length;
  return swamped > 0
    ? `Noise for privacy swamps the scores of ${count(swamped, "label")}, so they are withheld. A --test file gives exact ones.`
    : "The counts carry noise for privacy. A label's margin holds for each of its scores.";
}

// A label that was never put to the test has not failed it.
const row = ({ label, rows, precision, recall, f1, margin, tested }) =>
  html(
    "tr",
    { "data-label": label },
    html("th", { scope: "row" }, breakable(label), margin > 0 && quiet(`±\u00a0${Math.ceil(100 * margin)} points`)),
    html("td", {}, margin ? `≈${whole(rows)}` : whole(rows)),
    html("td", {}, tested ? percent(precision, 0) : "–"),
    html("td", {}, rows ? percent(recall, 0) : "–"),
    html("td", {}, tested ? [bar(f1), percent(f1, 0)] : "–"),
  );
