// Finds the right-to-left names in a text. Left to itself, such a name takes the quotes and numbers after it
// along, and its own punctuation, digits and Latin words change sides. So each is isolated, whole.

const LETTER = "[\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc\\u{10800}-\\u{10fff}\\u{1e800}-\\u{1efff}]";
const HAS_LETTER = new RegExp(LETTER, "u");
const JOINER = "[ _\\d\\u200c-]*";
// In the page's quotes, or in Python's. A quote within a word is an apostrophe or a gershayim.
const QUOTED = ["“”", "''", '""'].map(([open, close]) => `(?<=(?:^|[ (\\[])${open}).+?(?=${close}(?!\\p{L}))`);
const RUN = `${LETTER}(?:${JOINER}${LETTER})*`; // for a name that is neither quoted nor known

let known = "";
let finder = finderWith([]);

function finderWith(names) {
  const whole = names.map((name) => name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|");
  const bare = whole && `(?<!\\p{L})(?:${whole})(?!\\p{L}|${JOINER}${LETTER})`;
  return new RegExp(`(${[...QUOTED, bare, RUN].filter(Boolean).join("|")})`, "u");
}

// The peer's sentences don't mark where a name ends, so its other fields must tell. True if there is news.
export function learnNames(status) {
  const { members, membership, pending, versions, erasure, label_holders, answers } = status;
  const all = [
    [status.name, status.federation, status.labels, status.likely_twins, erasure?.dropped, erasure?.holding],
    [members, membership?.members ?? [], pending].flat().map(({ name, labels }) => [name, labels]),
    (answers?.correspondence ?? []).map(({ label }) => label),
    versions.map((version) => version.members),
    label_holders.map(({ label, other_spellings }) => [label, other_spellings]),
  ];
  const names = [...new Set(all.flat(Infinity))].filter((name) => name && HAS_LETTER.test(name));
  const [before, longestFirst] = [known, names.sort().sort((one, other) => other.length - one.length)];
  known = JSON.stringify(longestFirst);
  if (known !== before) finder = finderWith(longestFirst);
  return known !== before;
}

// The text in pieces, of which those that are names have been through `isolate`.
export const withNames = (text, isolate) =>
  HAS_LETTER.test(text)
    ? text.split(finder).map((part, place) => (place % 2 && HAS_LETTER.test(part) ? isolate(part) : part))
    : [text];

// For a title, an option or a drawing, which can hold no element.
export const marked = (name) => (HAS_LETTER.test(name) ? `\u2068${name}\u2069` : name);
