// Scores for each label, and which labels the model mixes up.

import { bar, byId, html, say, update } from "./elements.js";
import { count, percent, shortened, whole } from "./wording.js";

const MAX_TABLE_LABELS = 12; // beyond this the matrix is a picture: 200 labels would make 40,000 cells
const MISTAKES_BESIDE_MATRIX = 5;
const MAX_LISTED_LABELS = 200;

export function showLabels(status) {
  const choices = ["metrics", "test"].filter((field) => status[field]?.classes.length);
  const chooser = byId("label-rows");
  byId("labels-card").hidden = choices.length === 0;
  chooser.hidden = choices.length < 2;
  if (choices.length === 0) return;

  const { classes, confusion, commonest_confusions } = status[choices.length === 2 ? chooser.value : choices[0]];
  const labels = classes.map((score) => score.label);
  showClasses(classes);
  byId("matrix").hidden = confusion.length === 0;
  update(
    "confusion",
    [labels, confusion],
    () => confusion.length > 0 && (labels.length > MAX_TABLE_LABELS ? picture : matrix)(labels, confusion),
  );
  const worst = commonest_confusions.slice(0, confusion.length > 0 ? MISTAKES_BESIDE_MATRIX : undefined);
  update("mistakes", [labels.length, worst], () => labels.length > 2 && worst.length > 0 && mistakes(worst));
}

// Thousands of rows would be slow to draw, and too many to read. The weakest are listed, and any can be found.
function showClasses(classes) {
  const search = byId("label-search");
  search.hidden = classes.length <= MAX_LISTED_LABELS;
  const wanted = search.value.trim().toLowerCase();
  const found = search.hidden ? classes : classes.filter(({ label }) => label.includes(wanted)).sort(weakest);
  const listed = found.slice(0, MAX_LISTED_LABELS);
  const note = `${whole(listed.length)} of ${count(classes.length, "label")}, the lowest F1 first.`;
  say("classes-note", search.hidden ? "" : note);
  byId("classes-note").hidden = search.hidden;
  update("classes", listed, () => scoreTable(listed));
}

const weakest = (one, other) => !one.rows - !other.rows || one.f1 - other.f1 || other.rows - one.rows;

const heading = (label, scope, most) => html("th", { scope, title: label }, shortened(label, most));

const sum = (counts) => counts.reduce((total, rows) => total + rows, 0);

function scoreTable(classes) {
  const columns = ["Label", "Rows", "Precision", "Recall", "F1"];
  return html(
    "table",
    { class: "scores" },
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        columns.map((title) => html("th", { scope: "col" }, title)),
      ),
    ),
    html(
      "tbody",
      {},
      classes.map(({ label, rows, precision, recall, f1 }) =>
        html(
          "tr",
          { "data-label": label },
          heading(label, "row", 40),
          html("td", {}, whole(rows)),
          // A label with no rows was never put to the test, which is not the same as failing it.
          [precision, recall].map((share) => html("td", {}, rows ? percent(share, 0) : "–")),
          html("td", {}, rows ? [bar(f1), percent(f1, 0)] : "–"),
        ),
      ),
    ),
  );
}

function matrix(labels, confusion) {
  return html(
    "table",
    { class: "matrix" },
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        html("td"),
        labels.map((label) => heading(label, "col", 15)),
      ),
    ),
    html(
      "tbody",
      {},
      confusion.map((counts, truth) =>
        html(
          "tr",
          {},
          heading(labels[truth], "row", 15),
          counts.map((rows, answer) =>
            html(
              "td",
              { class: truth === answer ? "right" : "wrong", "--share": rows / (sum(counts) || 1) },
              whole(rows),
            ),
          ),
        ),
      ),
    ),
  );
}

// One pixel for each cell. Shares are opacities, so the picture suits both themes.
function picture(labels, confusion) {
  const size = labels.length;
  const about = `Confusion matrix of ${size} labels. The commonest mistakes are listed after it.`;
  const canvas = html("canvas", { width: size, height: size, role: "img", "aria-label": about });
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(document.body);
  const [right, wrong] = ["--right", "--wrong"].map((name) => style.getPropertyValue(name));
  confusion.forEach((counts, truth) => {
    const total = sum(counts);
    counts.forEach((rows, answer) => {
      if (rows === 0) return;
      pen.fillStyle = truth === answer ? right : wrong;
      pen.globalAlpha = Math.sqrt(rows / total); // so that rare mistakes still show
      pen.fillRect(answer, truth, 1, 1);
    });
  });
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const cell = (offset) =>
      Math.min(size - 1, Math.max(0, Math.floor((size * offset) / canvas.clientWidth)));
    const [truth, answer] = [cell(offsetY), cell(offsetX)];
    canvas.title = told({ true: labels[truth], predicted: labels[answer], rows: confusion[truth][answer] });
  });
  return canvas;
}

const told = (pair) => `“${pair.true}” taken for “${pair.predicted}”: ${count(pair.rows, "row")}`;

const mistakes = (worst) => [
  html("h3", {}, "Commonest mistakes"),
  html(
    "ul",
    { class: "quiet scroll", tabindex: 0, "aria-label": "Commonest mistakes" },
    worst.map((pair) => html("li", {}, told(pair))),
  ),
];
