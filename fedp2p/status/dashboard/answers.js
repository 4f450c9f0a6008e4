// Whose labels this peer answers in, and what the other members' labels would call its rows.

import { breakable, byId, html, quiet, table, update } from "./elements.js";
import { sayVersion } from "./versions.js";
import { count, listed, percent } from "./wording.js";

export function showAnswers(status) {
  const { answers } = status;
  byId("answers-card").hidden = !answers;
  if (!answers) return;
  sayVersion("answers-version", status, "answers");
  const { labels, label_count, own_head, reason, metrics, correspondence } = answers;
  update("answers", [labels, label_count, own_head, reason, metrics], () => [
    html("p", { class: "verdict" }, labels === "own" ? `In ${count(label_count, "label")} of its own.` : `In ${count(label_count, "shared label")}.`),
    html("p", {}, `That is because ${reason}.`),
    metrics && html("p", { class: "aside" }, scores(metrics)),
    quiet(
      own_head && "Its head was fitted on this peer's rows, and is never sent. ",
      html("code", {}, "--answers"),
      " chooses otherwise.",
    ),
  ]);
  byId("correspondence-part").hidden = correspondence.length === 0;
  update("correspondence", correspondence, () =>
    table("scores holders", ["This peer's label", "The others would say"], correspondence.map(row)),
  );
}

const scores = ({ rows, accuracy, micro_f1, macro_f1, majority_accuracy }) =>
  `On ${count(rows, "row")} of this peer's own: ` +
  (micro_f1 == null
    ? `accuracy ${percent(accuracy)} and macro-F1 ${percent(macro_f1)}. Guessing the commonest label gets ${percent(majority_accuracy)} right.`
    : `micro-F1 ${percent(micro_f1)} and macro-F1 ${percent(macro_f1)}.`);

const row = ({ label, rows, counterparts }) =>
  html(
    "tr",
    { "data-own": label },
    html("th", { scope: "row" }, breakable(label), quiet(count(rows, "row"))),
    html("td", {}, counterparts.length > 0 ? counterparts.map(counterpart) : quiet("nothing in particular")),
  );

const counterpart = ({ label, members, share }) =>
  html("p", {}, breakable(label), html("span", { class: "quiet" }, ` for ${percent(share, 0)}, at ${listed(members)}`));
