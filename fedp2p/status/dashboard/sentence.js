// The box that classifies one sentence.

import { byId, fill, html, quiet } from "./elements.js";
import { percent } from "./wording.js";

const TIMEOUT_MS = 120_000;

export function listenForSentences() {
  const [form, sentence, result] = ["try", "sentence", "prediction"].map(byId);
  let asked = 0;

  sentence.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const turn = ++asked;
    result.dataset.outcome = "pending";
    fill(result, quiet("Asking the model…"));
    const { label, score, error } = await classify(sentence.value);
    if (turn !== asked) return; // a newer sentence is on its way
    result.dataset.outcome = error ? "error" : "label";
    fill(
      result,
      error
        ? html("p", { class: "notice" }, error)
        : html(
            "p",
            { class: "aside" },
            html("b", { id: "predicted-label", class: "verdict", dir: "auto" }, label),
            html("span", { class: "quiet" }, ` with a score of ${percent(score, 0)}`),
          ),
    );
  });
}

async function classify(text) {
  try {
    const response = await fetch("predict", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ texts: [text] }),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const body = await response.json();
    return response.ok ? body[0] : { error: `No answer: ${body.error}` };
  } catch {
    return { error: "The peer did not answer. Check that it is still running." };
  }
}
