// The only way that words reach the page: as text nodes, never as markup.

import { marked, withNames } from "./names.js";

const SVG = "http://www.w3.org/2000/svg";

// Control characters are spelt out, so that a name can't reverse the words around it.
const printable = (text) =>
  String(text).replace(
    /[\p{Cc}\p{Bidi_Control}]/gu,
    (char) => `\\u${char.codePointAt(0).toString(16).padStart(4, "0")}`,
  );

export const byId = (id) => document.getElementById(id);

// Children may be nested lists. Those that are null or false are left out.
export function fill(node, ...children) {
  const kept = children.flat(Infinity).filter((child) => child != null && child !== false);
  node.replaceChildren(...kept.flatMap((child) => (child instanceof Node ? child : words(printable(child), node))));
  return node;
}

function words(text, node) {
  if (node.tagName === "BDI") return text; // it is one name, and takes its direction from its letters
  if (node.tagName === "OPTION" || node instanceof SVGElement) return marked(text);
  return withNames(text, (name) => Object.assign(document.createElement("bdi"), { textContent: name }));
}

export const plain = (text) => withNames(printable(text), marked).join("");

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The page's security policy forbids style attributes, and allows setting properties.
    if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (value != null) node.setAttribute(name, name === "title" ? plain(value) : value);
  }
  return fill(node, children);
}

export const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS(SVG, tag), attributes, children);

export const bar = (share, kind = "") =>
  html("span", { class: `bar ${kind}`, "--share": share, "aria-hidden": "true" });

export const quiet = (...words) => html("p", { class: "quiet" }, words);

// A sentence from the peer, which puts commands in backticks.
export const withCode = (text) =>
  text.split(/(?<!\w)`([^`]+)`/).map((part, place) => (place % 2 ? html("code", {}, part) : part));

// A label that may wrap after its underscores, and not in the middle of a word.
export const breakable = (label) =>
  html("bdi", {}, label.split(/(?<=_)(?=[a-z])/).map((part, place) => [place > 0 && html("wbr"), part]));

export const table = (kind, headings, rows) =>
  html(
    "table",
    { class: kind },
    html("thead", {}, html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)))),
    html("tbody", {}, rows),
  );

let shown = new WeakMap();

export const outdateAll = () => (shown = new WeakMap());

// Rebuild a part only when what it shows has changed, which keeps the reader's selection and place.
export function update(id, inputs, draw) {
  const node = byId(id);
  const key = JSON.stringify([inputs]);
  if (shown.get(node) !== key) fill(node, draw(node));
  shown.set(node, key);
}

export const say = (id, words) => update(id, words, () => words);
