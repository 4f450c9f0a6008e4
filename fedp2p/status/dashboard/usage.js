// What this peer has been asked, and whether those texts are still like the ones that the model knows.

import { bar, breakable, byId, html, quiet, table, update } from "./elements.js";
import { count, percent, significant, whole } from "./wording.js";

const LISTED_LABELS = 8;
const ENOUGH_TEXTS = 300; // for the absence of a flag to mean something

export function showUsage({ usage }) {
  const { answers, drift, delays } = usage;
  byId("usage-card").hidden = !drift?.recent;
  if (!drift?.recent) return;
  update("drift", drift, () => [verdict(drift), shares(drift), quiet(meaning(drift))]);
  update("usage", [answers, delays], () => [
    quiet(
      `Version ${answers.version} has answered ${count(answers.texts, "text")}. `,
      `A request takes ${whole(Number(significant((1000 * delays.seconds) / Math.max(1, delays.count))))} ms on average.`,
    ),
    answers.labels.length > 0 &&
      table("scores", ["Commonest answers", "Times"], answers.labels.slice(0, LISTED_LABELS).map((one) => row(one, answers))),
  ]);
}

const verdict = ({ drifted, baseline, recent }) =>
  drifted
    ? html("p", { class: "verdict notice" }, "Yes. Label some recent texts, and retrain.")
    : html("p", { class: "verdict" }, baseline && recent.texts >= ENOUGH_TEXTS ? "There is no clear sign of that." : "It is too early to tell.");

function shares({ recent, validation, first }) {
  const line = (name, { low_scoring, strange }) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, name),
      [low_scoring, strange].map((share) => html("td", {}, percent(share))),
    );
  return table(
    "scores",
    ["Texts", "Low score", "Strange"],
    [
      line(`The last ${count(recent.texts, "text")}`, recent),
      validation && line(count(validation.texts, "validation row"), validation),
      first && line(`The first ${count(first.texts, "text")}`, first),
    ],
  );
}

const meaning = ({ low_score }) => `A score under ${low_score} is low. A repeated text counts once, and none is kept.`;

const row = ([label, times], { texts }) =>
  html("tr", {}, html("th", { scope: "row" }, breakable(label)), html("td", {}, bar(Math.min(1, times / texts)), whole(times)));
