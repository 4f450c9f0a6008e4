// Under --epsilon, validation scores carry noise. Each is shown with its margin, or withheld.

import { count, percent, whole } from "./wording.js";

export const WIDEST_MARGIN = 0.2; // as in tasks/classifier/scores/metrics.py

export const marginOf = (metrics, field) => metrics.margins?.[field] ?? 0;

// A margin is in points, and rounded up.
export function share(value, margin) {
  if (margin > WIDEST_MARGIN) return "withheld";
  return percent(value) + (margin ? ` ±\u00a0${(Math.ceil(1000 * margin) / 10).toFixed(1)}` : "");
}

export function stated(metrics, field) {
  const [value, margin] = [metrics[field], marginOf(metrics, field)];
  if (field !== "loss" || margin > WIDEST_MARGIN) return share(value, margin);
  return value.toFixed(3) + (margin ? ` ±\u00a0${margin.toFixed(3)}` : "");
}

export function rowsOf(metrics, noun) {
  const margin = marginOf(metrics, "rows");
  if (!margin) return count(metrics.rows, noun);
  return margin >= metrics.rows ? `an unknown number of ${noun}s` : `${whole(metrics.rows)} ±\u00a0${whole(margin)} ${noun}s`;
}
