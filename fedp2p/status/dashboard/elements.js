// The only way that words reach the page: as text nodes, never as markup.

const SVG = "http://www.w3.org/2000/svg";

// Control characters are spelt out, so that a name can't reverse the words around it.
export const printable = (text) =>
  String(text).replace(
    /[\p{Cc}\p{Bidi_Control}]/gu,
    (char) => `\\u${char.codePointAt(0).toString(16).padStart(4, "0")}`,
  );

export const byId = (id) => document.getElementById(id);

// Children may be nested lists. Those that are null or false are left out.
export function fill(node, ...children) {
  const kept = children.flat(Infinity).filter((child) => child != null && child !== false);
  node.replaceChildren(...kept.map((child) => (child instanceof Node ? child : printable(child))));
  return node;
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The page's security policy forbids style attributes, and allows setting properties.
    if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (value != null) node.setAttribute(name, value);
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

const shown = new WeakMap();

// Rebuild a part only when what it shows has changed, which keeps the reader's selection and place.
export function update(id, inputs, draw) {
  const node = byId(id);
  const key = JSON.stringify([inputs]);
  if (shown.get(node) !== key) fill(node, draw(node));
  shown.set(node, key);
}

export const say = (id, words) => update(id, words, () => words);
