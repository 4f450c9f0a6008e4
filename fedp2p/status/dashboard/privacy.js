// What protects this peer's rows, and what doesn't. Every word comes from the peer's status.

import { bar, byId, html, quiet, say, update, withCode } from "./elements.js";

export function showPrivacy({ privacy, membership }) {
  const access = byId("access");
  access.hidden = false;
  access.dataset.closed = privacy.closed;
  say("access", `${membership ? "Invite-only" : privacy.closed ? "Closed" : "Open"} federation`);
  update("privacy", privacy, () =>
    html("ul", { class: "safeguards" }, ...privacy.safeguards.map((one) => safeguard(one, privacy))),
  );
  byId("privacy-notes").parentElement.hidden = privacy.limits.length === 0;
  update("privacy-notes", privacy.limits, () => privacy.limits.map((note) => html("li", {}, withCode(note))));
}

function safeguard({ name, on, title, text }, { epsilon, epsilon_limit }) {
  const spent = name === "noise" && epsilon_limit ? bar(Math.min(1, (epsilon ?? 0) / epsilon_limit)) : null;
  return html("li", { "data-safeguard": name, "data-on": on }, html("b", {}, title), quiet(withCode(text)), spent);
}
