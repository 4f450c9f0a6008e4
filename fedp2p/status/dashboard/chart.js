// One curve over rounds, drawn at its real size so that its text stays legible at any width.

import { fill, svg } from "./elements.js";

const HEIGHT = 170;
const MARGIN = { top: 22, right: 8, bottom: 24, left: 44 };
const MIN_SPAN = 0.04; // or the noise on a flat curve would fill the chart

// `points` are [round, value] pairs, and there is at least one. `marked` is the pair that the figure above
// the chart gives, which may be an earlier round's. `baseline` may be null.
export function chart({ title, points, marked, baseline, lastRound, width, format, tick, ceiling, scale = {} }) {
  const values = points.map(([, value]) => value).concat(baseline ?? [], marked[1]);
  const ticks = ticksAround(Math.min(...values), Math.max(...values), ceiling, scale);
  const [left, right, floor] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (round) => left + ((right - left) * round) / lastRound;
  const y = (value) => floor - ((floor - MARGIN.top) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
  const level = (value, kind) =>
    svg("line", { class: kind, x1: left, x2: right, y1: y(value), y2: y(value) });
  const dot = ([round, value]) =>
    svg("circle", { class: "dot", "data-round": round, cx: x(round), cy: y(value), r: 3.5 });
  const told = ([round, value]) => `${format(value)} after round ${round}`;

  const pointed = svg("g");
  const label = `${title}: from ${told(points[0])} to ${told(points.at(-1))}`;
  const figure = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label },
    ticks.map((value) => [
      level(value, "grid"),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, tick(value)),
    ]),
    svg("text", { x: left, y: HEIGHT - 6 }, "0"),
    svg("text", { x: right, y: HEIGHT - 6, "text-anchor": "end" }, `round ${lastRound}`),
    baseline != null && level(baseline, "baseline"),
    svg("polyline", {
      class: "curve",
      points: points.map(([round, value]) => [x(round), y(value)]).join(" "),
    }),
    marked[0] >= points[0][0] && dot(marked),
    pointed,
  );

  figure.addEventListener("pointermove", (event) => {
    const away = ([round]) => Math.abs(x(round) - event.clientX + figure.getBoundingClientRect().left);
    const nearest = points.reduce((best, point) => (away(point) < away(best) ? point : best));
    fill(pointed, dot(nearest), svg("text", { class: "readout", x: left, y: 13 }, told(nearest)));
  });
  figure.addEventListener("pointerleave", () => fill(pointed));
  return figure;
}

// A few round values that take in the range, none below the floor or above the ceiling.
function ticksAround(least, most, ceiling, { floor = 0, minSpan = MIN_SPAN }) {
  const padding = Math.max(0, minSpan - (most - least)) / 2;
  const [low, high] = [Math.max(floor, least - padding), Math.min(ceiling, most + padding)];
  const rough = (high - low) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(low / step + 1e-9);
  return Array.from({ length: Math.ceil(high / step - 1e-9) - first + 1 }, (_, k) => (first + k) * step);
}
