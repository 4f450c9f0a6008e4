// The box that classifies one sentence, or marks its entities.

import { breakable, byId, fill, html, quiet, withCode } from "./elements.js";
import { percent } from "./wording.js";

const TIMEOUT_MS = 120_000;
const RUNNERS_UP = 2;
const SCORED_TAGS = 10;

let asked = 0;
let answeredBy = null;

function clear() {
  asked++;
  delete byId("prediction").dataset.outcome;
  fill(byId("prediction"));
}

// An answer or an error is out of date once the peer has moved on, so the sentence is asked again.
export function refreshAnswer({ state, served_version }, returned) {
  const now = `${state} ${served_version}`;
  if ((returned || now !== answeredBy) && byId("prediction").dataset.outcome) ask();
  answeredBy = now;
}

async function ask() {
  const [turn, result] = [++asked, byId("prediction")];
  const text = byId("sentence").value;
  const answer = await classify(text, byId("token").value.trim());
  if (turn !== asked) return false; // the sentence has changed
  result.dataset.outcome = answer.error ? "error" : "label";
  fill(result, answer.error ? html("p", { class: "notice" }, withCode(answer.error)) : answer.entities ? withMarks(text, answer) : told(answer));
  if (answer.needsToken) byId("token-field").hidden = false;
  return answer.needsToken;
}

export function listenForSentences() {
  const [form, sentence, result] = ["try", "sentence", "prediction"].map(byId);

  sentence.addEventListener("input", clear);
  sentence.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    result.dataset.outcome = "pending";
    fill(result, quiet("Asking the model…"));
    if (await ask()) byId("token").focus();
  });
}

// Offsets count code points, and a string's own count UTF-16 units.
function withMarks(text, { entities, model }) {
  const characters = Array.from(text);
  const between = (start, end) => characters.slice(start, end).join("").replace(/\s+/g, " ");
  const parts = entities.map(({ start, end, label, score }, k) => [
    between(entities[k - 1]?.end ?? 0, start),
    html("mark", {}, html("bdi", {}, between(start, end)), " ", html("small", {}, html("bdi", {}, label), ` ${percent(score, 0)}`)),
  ]);
  return html(
    "div",
    { class: "aside" },
    entities.length === 0
      ? html("p", { class: "verdict" }, "No entity was found.")
      : html("p", { id: "marked", dir: "auto" }, parts, between(entities.at(-1).end)),
    Boolean(model) && quiet(`Answered by version ${model}`),
  );
}

function told({ label, labels, score, top = [], model, strange }) {
  const given = labels ?? (label == null ? [] : [label]);
  if (given.length === 0 && top.length === 0) return quiet("A blank text gets no label.");
  const others = top.filter((one) => !given.includes(one.label)).slice(0, RUNNERS_UP);
  const scores = given.map((name) => (name === label ? score : top.find((one) => one.label === name)?.score));
  return html(
    "div",
    { class: "aside" },
    strange && html("p", { class: "verdict" }, "This text is unlike the training rows, so its label is doubtful."),
    given.length === 0 && html("p", { class: "verdict" }, "No tag applies."),
    given.map((name, k) =>
      html(
        "p",
        {},
        strange && html("span", { class: "quiet" }, "The nearest is "),
        html(strange ? "span" : "b", { id: k === 0 ? "predicted-label" : null, class: strange ? null : "verdict" }, breakable(name)),
        scores[k] != null && html("span", { class: "quiet" }, ` with a score of ${percent(scores[k], 0)}`),
      ),
    ),
    others.length > 0 && quiet(`Next: ${others.map((one) => `“${one.label}”, ${percent(one.score, 0)}`).join("; ")}`),
    Boolean(model) && quiet(`Answered by version ${model}`),
  );
}

async function classify(text, token) {
  if (/[^ -~]/.test(token)) return { error: "A token has only ASCII characters.", needsToken: true };
  try {
    const response = await fetch("predict", {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: JSON.stringify({ texts: [text], top_k: SCORED_TAGS }),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.status === 401) {
      return { error: token ? "That token is wrong." : "This peer needs its token.", needsToken: true };
    }
    const body = await response.json();
    return response.ok ? body[0] : { error: `No answer: ${body.error}` };
  } catch {
    return { error: "The peer did not answer. Check that it is still running." };
  }
}
