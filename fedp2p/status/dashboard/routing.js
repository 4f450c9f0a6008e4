// What share of the texts can be handled with no person looking.

import { bar, byId, html, quiet, table, update } from "./elements.js";
import { sayVersion } from "./versions.js";
import { count, percent } from "./wording.js";

const TARGETS = [0.95, 0.98];

export function showRouting(status) {
  const { metrics, test, answers, state } = status;
  // A test file has this member's own mix of texts. Validation scores that carry noise have no thresholds.
  // The federation's thresholds are those of the shared head.
  const own = test ?? answers?.metrics;
  const scores = own ?? (metrics?.margins || answers?.labels === "own" ? null : metrics);
  const known = scores != null && scores.micro_f1 == null && (state === "done" || scores.routing.length > 0);
  byId("routing-card").hidden = !known;
  if (!known) return;
  sayVersion("routing-version", status, test ? "test" : own ? "answers" : "metrics");
  const rows = own && !test ? `${count(own.rows, "row")} of this peer's own` : count(scores.rows, test ? "test row" : "validation row");
  update("routing", [scores.routing, rows], () => [
    table(
      "scores",
      ["To be right", "Minimum score", "Texts routed"],
      TARGETS.map((target) => row(target, scores.routing.find((route) => route.target === target))),
    ),
    quiet(
      `Measured on ${rows}. Give the score to `,
      html("code", {}, "--min-score"),
      ", and send the texts that get no label to a person.",
    ),
  ]);
}

const row = (target, route) =>
  html(
    "tr",
    { "data-target": target },
    html("th", { scope: "row" }, percent(target, 0)),
    route
      ? [html("td", {}, String(route.score)), html("td", {}, bar(route.share), percent(route.share, 0))]
      : html("td", { colspan: 2, class: "quiet" }, "out of reach on these rows"),
  );
