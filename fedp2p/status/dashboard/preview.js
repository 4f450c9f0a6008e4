// The labels that the next run would have, who holds each, and which may be one label.

import { breakable, byId, html, quiet, say, table, update } from "./elements.js";
import { count, listed, whole } from "./wording.js";

const MAX_LISTED_LABELS = 200;

export function showLabelPreview({ label_holders, likely_twins }) {
  byId("preview-card").hidden = label_holders.length === 0 && likely_twins.length === 0;
  say("preview-count", label_holders.length > 0 && whole(label_holders.length));
  update("twins", likely_twins, () => likely_twins.length > 0 && twins(likely_twins));
  update("holders", label_holders, () => label_holders.length > 0 && holders(label_holders));
}

const twins = (pairs) =>
  html(
    "div",
    { class: "notice" },
    html("b", {}, "These may be one label under two names"),
    html(
      "ul",
      { class: "scroll short", tabindex: 0, "aria-label": "Likely twins" },
      pairs.map(([one, other]) => html("li", {}, "“", breakable(one), "” and “", breakable(other), "”")),
    ),
    quiet("If so, one of their holders can rename it with ", html("code", {}, "--label-map"), "."),
  );

// A label that few members hold is the likeliest slip, so those come first.
function holders(labels) {
  const shown = labels.toSorted((one, other) => one.members.length - other.members.length).slice(0, MAX_LISTED_LABELS);
  const row = ({ label, members, other_spellings }) =>
    html(
      "tr",
      { "data-held": label },
      html("th", { scope: "row" }, breakable(label), other_spellings.length > 0 && quiet(`also ${listed(other_spellings)}`)),
      html("td", {}, listed(members, 6)),
    );
  return [
    table("scores holders", ["Label", "Held by"], shown.map(row)),
    shown.length < labels.length && quiet(`The JSON has ${count(labels.length - shown.length, "more label")}.`),
  ];
}
