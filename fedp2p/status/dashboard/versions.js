// The finished models that this peer keeps, and the one that it serves.

import { byId, html, quiet, say, table, update } from "./elements.js";
import { stated } from "./margins.js";
import { figure, figuresOf } from "./task.js";
import { count, listed, moment } from "./wording.js";

// While a version is trained, validation scores are that one's, and all others are the served one's.
export function versionOf({ scored_version, served_version, versions }, field) {
  const isTraining = scored_version !== served_version && versions.length > 0;
  if (!isTraining) return null;
  return field === "metrics"
    ? `version ${scored_version}, which is not served yet`
    : `version ${served_version}, which is served`;
}

export function sayVersion(id, status, field) {
  const version = status[field] && versionOf(status, field);
  say(id, version && `This is ${version}.`);
}

export function showVersions(status) {
  const { versions, pinned, erasure } = status;
  sayVersion("comparison-version", status, "comparison");
  byId("versions-card").hidden = versions.length === 0;
  const tags = versions.some(({ metrics }) => metrics?.micro_f1 != null);
  // A task file's versions are listed by the first two figures of the newest.
  const newest = versions.findLast(({ scores }) => scores)?.scores;
  const own = status.task_file && (newest ? figuresOf(newest).slice(0, 2).map(({ name }) => name) : []);
  update("versions", [versions, pinned, own], () =>
    table(
      "scores stacked",
      ["Version", ...(own ?? [tags ? "Micro-F1" : "Accuracy", "Macro-F1"])],
      versions.toReversed().map((version) => row(version, pinned, own)),
    ),
  );
  update("erasure", erasure, () => erasure && receipt(erasure));
}

const row = ({ version, finished, members, label_count, metrics, scores, served }, pinned, own) =>
  html(
    "tr",
    { "data-version": version, "aria-current": served ? "true" : null },
    html(
      "th",
      { scope: "row" },
      version,
      served && [" ", html("span", { class: "tag served" }, pinned ? "served, pinned" : "served")],
      quiet(
        [moment(finished), !own && count(label_count, "label"), members.length > 0 && `from ${listed(members, 6)}`]
          .filter(Boolean)
          .join(" · "),
      ),
    ),
    own?.map((name) => html("td", {}, figure(scores && figuresOf(scores).find((one) => one.name === name)?.value))) ??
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
