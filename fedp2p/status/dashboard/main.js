// Ask the peer for its status every second, and hand it to each part of the page.

import { showAnswers } from "./answers.js";
import { showComparison } from "./comparison.js";
import { byId, outdateAll, say } from "./elements.js";
import { showLabels } from "./labels.js";
import { showMembers } from "./members.js";
import { learnNames } from "./names.js";
import { showOverview } from "./overview.js";
import { showLabelPreview } from "./preview.js";
import { showPrivacy } from "./privacy.js";
import { showRouting } from "./routing.js";
import { showScores } from "./scores.js";
import { listenForSentences, refreshAnswer } from "./sentence.js";
import { showTask } from "./task.js";
import { showUsage } from "./usage.js";
import { showVersions } from "./versions.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const PARTS = [
  showOverview,
  showTask,
  showLabelPreview,
  showAnswers,
  showScores,
  showRouting,
  showUsage,
  showComparison,
  showPrivacy,
  showVersions,
  showMembers,
  showLabels,
];

let latest = null;
let heardAt = null;

function show() {
  document.querySelector("main").hidden = false;
  if (learnNames(latest)) outdateAll();
  for (const part of PARTS) part(latest);
}

function showConnection(live) {
  document.body.dataset.connection = live ? "live" : "lost";
  byId("offline").hidden = live;
  const stale = heardAt ? ` What you see is from ${heardAt.toLocaleTimeString()}.` : "";
  say("offline", live ? "" : `This peer is not answering.${stale} The page carries on when it is back.`);
  if (!live) document.title = "Not answering · fedp2p";
}

async function fetchStatus() {
  try {
    const response = await fetch("status", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function poll() {
  const status = await fetchStatus();
  setTimeout(poll, POLL_MS);
  if (status) {
    [latest, heardAt] = [status, new Date()];
    show();
    refreshAnswer(status, document.body.dataset.connection === "lost");
  }
  showConnection(status !== null);
}

addEventListener("resize", () => latest && showScores(latest));
byId("labels-card").addEventListener("input", () => showLabels(latest));
listenForSentences();
poll();
