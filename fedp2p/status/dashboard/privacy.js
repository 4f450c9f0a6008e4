// What protects this peer's rows, and what doesn't, in plain words.

import { bar, byId, html, quiet, say, update } from "./elements.js";
import { count, significant } from "./wording.js";

export function showPrivacy({ privacy, mode, state, round }) {
  const begun = round > 0 || (state !== "preparing" && state !== "waiting");
  const access = byId("access");
  access.hidden = false;
  access.dataset.closed = privacy.closed;
  say("access", privacy.closed ? "Closed federation" : "Open federation");
  update("privacy", [privacy, mode, begun], () =>
    html("ul", { class: "safeguards" }, membership(privacy), masks(privacy, mode, begun), noise(privacy)),
  );
  byId("privacy-notes").parentElement.hidden = privacy.notes.length === 0;
  update("privacy-notes", privacy.notes, () => privacy.notes.map((note) => html("li", {}, note)));
}

const safeguard = (name, on, title, words, figure) =>
  html("li", { "data-safeguard": name, "data-on": on }, html("b", {}, title), quiet(words), figure);

function membership({ closed }) {
  if (closed) {
    return safeguard(
      "key",
      true,
      "This federation is closed",
      "Only machines with its key can join, and traffic between them is encrypted.",
    );
  }
  return safeguard("key", false, "This federation is open", [
    "Anyone on the network can join, take the model and read the traffic. To close it, run ",
    html("code", {}, "fedp2p key create"),
    " and copy the key to each machine.",
  ]);
}

function masks({ masked, hidden_among, hiding_rows }, mode, begun) {
  if (!masked) {
    const reader = mode === "gossip" ? "Its partners" : "The aggregator";
    return safeguard(
      "masks",
      false,
      begun ? "Updates are not all masked" : "No updates have been masked yet",
      `Texts stay here, but an update can give some away. ${reader} can read any that this peer sends unmasked.`,
    );
  }
  if (hidden_among === 1) {
    return safeguard(
      "masks",
      false,
      "Updates are masked, but among only two members",
      "The other member can subtract its own update from the sum, and read this peer's.",
    );
  }
  const among = hidden_among
    ? ` Each held at least ${count(hidden_among, "other member")}, with ${count(hiding_rows, "row")}.`
    : "";
  return safeguard("masks", true, "Updates are masked", `The aggregator sees only sums.${among}`);
}

function noise({ epsilon, epsilon_limit, delta }) {
  if (epsilon == null && epsilon_limit == null) {
    return safeguard("noise", false, "No noise is added", [
      "The model itself may reveal something of single rows. ",
      html("code", {}, "--epsilon"),
      " limits that.",
    ]);
  }
  const spent = epsilon ?? 0;
  const limit = epsilon_limit == null ? "" : ` of ${significant(epsilon_limit, 3)}`;
  const odds = delta == null ? "" : `, at δ = ${delta.toExponential()}`;
  return safeguard(
    "noise",
    true,
    "Noise protects each row",
    `Privacy budget spent: ε = ${significant(spent, 3)}${limit}${odds}. Less is more private.`,
    epsilon_limit ? bar(Math.min(1, spent / epsilon_limit)) : null,
  );
}
