// Which labels the model mixes up.

import { breakable, byId, html, table, update } from "./elements.js";
import { count, whole } from "./wording.js";

const MAX_WHOLE_MATRIX = 7; // labels; of more, one is shown among those that it is confused with
const NEIGHBOURS = 4;
const MAX_HEADING_CHARS = 9;
const MAX_NAMED_COLUMNS = 3;

// `worstFirst` is the classes, each with its `place` in the matrix.
export function showConfusions({ classes, confusion, commonest_confusions }, worstFirst) {
  const labels = classes.map(({ label }) => label);
  const partial = labels.length > MAX_WHOLE_MATRIX;
  byId("matrix").hidden = confusion.length === 0;
  byId("matrix-choice").hidden = !partial;
  const centre = partial && confusion.length > 0 ? chosenLabel(labels) ?? worstFirst[0].place : null;
  update("confusion", [labels, confusion, centre], () => {
    const places = centre === null ? [...labels.keys()] : around(centre, confusion);
    return confusion.length > 0 && matrix(labels, confusion, places);
  });
  const listed = labels.length > 2 ? commonest_confusions : [];
  byId("mistakes").hidden = listed.length === 0;
  update("mistake-list", listed, () => listed.map(mistake));
  byId("confusions").hidden = confusion.length === 0 && listed.length === 0;
}

function chosenLabel(labels) {
  const chooser = byId("matrix-label");
  const chosen = chooser.value;
  update("matrix-label", labels, () => [
    html("option", { value: "" }, "the label with the lowest F1"),
    labels.map((label) => html("option", { value: label, selected: label === chosen ? "" : null }, label)),
  ]);
  return chooser.value ? labels.indexOf(chooser.value) : null;
}

function around(centre, confusion) {
  const mixed = (place) => confusion[centre][place] + confusion[place][centre];
  const others = [...confusion.keys()].filter((place) => place !== centre && mixed(place) > 0);
  return [centre, ...others.sort((one, other) => mixed(other) - mixed(one)).slice(0, NEIGHBOURS)];
}

const sum = (counts) => counts.reduce((total, rows) => total + rows, 0);

// Long names would be cut short until they looked alike, so columns take the letters of their rows.
function matrix(labels, confusion, places) {
  const lettered = places.length > MAX_NAMED_COLUMNS || places.some((at) => labels[at].length > MAX_HEADING_CHARS);
  const letter = (k) => String.fromCharCode(65 + k);
  const partial = places.length < labels.length;
  const headings = places.map((at, k) => (lettered ? html("abbr", { title: labels[at] }, letter(k)) : labels[at]));
  const rows = places.map((truth, k) => {
    const total = sum(confusion[truth]);
    const shown = places.map((answer) => confusion[truth][answer]);
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, breakable(labels[truth]), lettered && html("span", { class: "quiet" }, `\u00a0${letter(k)}`)),
      (partial ? [...shown, total - sum(shown)] : shown).map((rows, column) =>
        html("td", { class: column === k ? "right" : "wrong", "--share": rows / (total || 1) }, whole(rows)),
      ),
    );
  });
  const drawn = table("matrix", ["True label", ...headings, ...(partial ? ["Rest"] : [])], rows);
  drawn.style.setProperty("--columns", places.length);
  return drawn;
}

const mistake = (pair) =>
  html("li", {}, "“", breakable(pair.true), "” taken for “", breakable(pair.predicted), `”: ${count(pair.rows, "row")}`);
