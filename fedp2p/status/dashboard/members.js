// The members, who exchanges updates with whom, and the peers that wait or were turned away.

import { html, quiet, say, svg, update } from "./elements.js";
import { capital, count, duration, listed, shortened } from "./wording.js";

const MAX_NAMED = 10;
const MAX_DRAWN = 60;
const RING = { width: 400, height: 190, x: 105, y: 66 };

export function showMembers(status) {
  const { name, members, aggregator, refused, membership } = status;
  const partners = status.gossip?.partners ?? [];
  const inputs = [name, members, aggregator, partners, membership?.sole_relay];
  say("member-count", members.length);
  say("roles", roles(status));
  update(
    "network",
    inputs,
    () => members.length > 1 && members.length <= MAX_DRAWN && network(status, partners),
  );
  // By id, since a removed member's name may be given out again.
  const admitted = new Map((membership?.members ?? []).map((one) => [one.id, one]));
  const absent = [...admitted.values()].filter((one) => one.removed || !members.some((live) => live.id === one.id));
  const present = members.filter((member) => !admitted.get(member.id)?.removed);
  say("fingerprint", membership?.invite_only && `Invite-only, with the fingerprint ${membership.fingerprint}.`);
  update("members", [inputs, [...admitted.values()].map((one) => [one.id, one.admin, one.removed, reach(one)])], () => [
    present.map((member) => row(member, admitted.get(member.id), status, partners)),
    absent.map((one) => absentRow(one, membership)),
  ]);
  update("pending", [status.pending, status.accept_command], () => status.pending?.length > 0 && questions(status));
  update("refused", refused, () => refused.length > 0 && refusals(refused));
}

function roles({ mode, name, aggregator, gossip }) {
  if (mode === "aggregate") {
    if (aggregator == null) return "No member is the aggregator yet.";
    return (
      `${aggregator === name ? "This peer" : `“${aggregator}”`} is the aggregator: it adds up the ` +
      "members' updates. If it stops, another takes over."
    );
  }
  const changing = "No member is in charge: small groups add up their updates, and change with each step.";
  if (!gossip?.partners.length) return changing;
  return `${changing} This peer was last with ${listed(gossip.partners)}, and has given ${count(gossip.exchanges, "term")}.`;
}

// Seconds would redraw the list at every poll, so they are not shown.
function reach({ path, via, address, last_contact_s, problem, removed }) {
  if (removed || path === "self") return null;
  const heard =
    last_contact_s == null
      ? "not heard from since this peer started"
      : `last heard ${last_contact_s < 90 ? "just now" : `${duration(last_contact_s)} ago`}`;
  const way = { direct: `direct${address ? `, ${address}` : ""}`, relayed: `relayed by “${via}”`, none: problem };
  return [way[path], heard].filter(Boolean).join(" · ");
}

const tagged = (tags) =>
  tags.filter(Boolean).map((tag) => [" ", html("span", { class: "tag", "data-role": tag }, tag)]);

const credentials = (admitted) => [
  quiet(html("code", {}, admitted.fingerprint)),
  reach(admitted) && quiet(capital(reach(admitted))),
];

const absentRow = (admitted, { invite_only }) =>
  html(
    "li",
    { "data-absent": admitted.name },
    html("div", {}, html("b", {}, admitted.name), tagged([invite_only && admitted.admin && "admin"]), credentials(admitted)),
    html("span", { class: "state", "data-state": "absent" }, admitted.removed ? "Removed" : "Absent"),
  );

const headway = ({ state, round, progress, model_hash }) =>
  state === "done"
    ? model_hash && `model ${model_hash.slice(0, 8)}`
    : [round > 0 && `round ${round}`, progress != null && `${Math.round(100 * progress)}%`].filter(Boolean).join(", ");

function row(member, admitted, { name, aggregator, membership }, partners) {
  const tags = [
    member.name === name && "this peer",
    member.name === aggregator && "aggregator",
    partners.includes(member.name) && "partner",
    membership?.invite_only && admitted?.admin && "admin",
    member.name === membership?.sole_relay && "sole relay",
  ];
  const labels = member.label_count ? ` · ${count(member.label_count, "label")}` : "";
  return html(
    "li",
    { "data-member": member.name },
    html(
      "div",
      {},
      html("b", {}, member.name),
      tagged(tags),
      html(
        "p",
        { class: "quiet", title: listed(member.labels, 20, member.label_count) },
        `${member.rows ? count(member.rows, "row") : "no rows"}${labels}`,
      ),
      headway(member) && quiet(capital(headway(member))),
      admitted && credentials(admitted),
    ),
    html("span", { class: "state", "data-state": member.state }, capital(member.state)),
  );
}

// A ring of members. In gossip mode a peer knows only its own partners, so only those lines are drawn.
function network({ name, members, aggregator }, partners) {
  const places = members.map((member, k) => {
    const angle = 2 * Math.PI * (k / members.length) + (members.length === 2 ? Math.PI / 2 : 0);
    const [across, up] = [Math.sin(angle), Math.cos(angle)];
    return { ...member, across, up, x: RING.width / 2 + RING.x * across, y: RING.height / 2 - RING.y * up };
  });
  const hub = places.find((place) => place.name === (aggregator ?? name));
  const linked = hub ? places.filter((place) => aggregator != null || partners.includes(place.name)) : [];
  const named = members.length <= MAX_NAMED;
  // The list below says all of this in words.
  return svg(
    "svg",
    { class: "network", viewBox: `0 0 ${RING.width} ${RING.height}`, "aria-hidden": "true" },
    linked.map(({ x, y }) => svg("line", { x1: hub.x, y1: hub.y, x2: x, y2: y })),
    places.map((place) => [
      svg(
        "circle",
        { cx: place.x, cy: place.y, r: place === hub ? 10 : named ? 7 : 4, "data-state": place.state },
        svg("title", {}, place.name),
      ),
      (named || place === hub) && caption(place, place.name === name),
    ]),
  );
}

function caption({ name, x, y, across, up }, own) {
  const side = Math.abs(across) < 0.1 ? 0 : Math.sign(across);
  const position = { x: x + 15 * side, y: y + 4 - (side ? 0 : 20 * up) };
  const anchor = ["end", "middle", "start"][side + 1];
  return svg("text", { ...position, "text-anchor": anchor, class: own ? "own" : null }, shortened(name, 13));
}

const questions = ({ pending, accept_command, accept_note }) => [
  html("h3", {}, "Waiting for your yes"),
  quiet(accept_note),
  notices("Pending peers", pending, ({ name, address, fingerprint }) => [
    { "data-pending": fingerprint },
    html("b", {}, "Train with ", html("bdi", {}, name), ` (${fingerprint})?`),
    quiet(`It is at ${address}. To say yes, run this on this peer's machine:`),
    html("code", {}, `${accept_command} ${fingerprint}`),
  ]),
];

const refusals = (refused) => [
  html("h3", {}, "Seen, but not members"),
  notices("Refused peers", refused, ({ address, reason }) => [
    { "data-refused": address },
    html("b", {}, address),
    quiet(reason),
  ]),
];

function notices(label, peers, describe) {
  const items = peers.map(describe).map(([data, ...words]) => html("li", { class: "notice", ...data }, ...words));
  return html("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, html("ul", {}, items));
}
