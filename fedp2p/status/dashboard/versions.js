// The finished models that this peer keeps, and the one that it serves.

import { byId, html, quiet, table, update } from "./elements.js";
import { stated } from "./margins.js";
import { count, listed, moment } from "./wording.js";

export function showVersions({ versions, pinned, erasure }) {
  byId("versions-card").hidden = versions.length === 0;
  const tags = versions.some(({ metrics }) => metrics?.micro_f1 != null);
  update("versions", [versions, pinned], () =>
    table(
      "scores",
      ["Version", tags ? "Micro-F1" : "Accuracy", "Macro-F1"],
      versions.toReversed().map((version) => row(version, pinned)),
    ),
  );
  update("erasure", erasure, () => erasure && receipt(erasure));
}

const row = ({ version, finished, members, label_count, metrics, served }, pinned) =>
  html(
    "tr",
    { "data-version": version, "aria-current": served ? "true" : null },
    html(
      "th",
      { scope: "row" },
      version,
      served && [" ", html("span", { class: "tag served" }, pinned ? "served, pinned" : "served")],
      quiet(
        [moment(finished), count(label_count, "label"), members.length > 0 && `from ${listed(members, 6)}`]
          .filter(Boolean)
          .join(" · "),
      ),
    ),
    [metrics?.micro_f1 == null ? "accuracy" : "micro_f1", "macro_f1"].map((field) =>
      html("td", {}, metrics ? stated(metrics, field) : "–"),
    ),
  );

const receipt = ({ version, dropped, holding }) =>
  html(
    "p",
    { class: holding.length > 0 ? "notice" : "aside" },
    `Erasure of the versions before ${version}: `,
    [
      dropped.length > 0 && `done by ${listed(dropped, 20)}`,
      holding.length > 0 && `not yet confirmed by ${listed(holding, 20)}`,
    ]
      .filter(Boolean)
      .join("; "),
    ".",
  );
