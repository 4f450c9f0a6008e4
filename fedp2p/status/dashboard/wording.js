// Numbers and lists as people read them.

export const whole = (number) => number.toLocaleString("en");

export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;

export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export const capital = (words) => words.charAt(0).toUpperCase() + words.slice(1);

export const significant = (number, digits = 2) => String(Number(number.toPrecision(digits)));

export function bytes(number) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(number, 1)) / 3), units.length - 1);
  return `${significant(number / 1000 ** power, 3)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 90) return count(Math.max(1, Math.round(seconds)), "second");
  if (seconds < 90 * 60) return count(Math.round(seconds / 60), "minute");
  return `${significant(seconds / 3600)} hours`;
}

// Versions from before dates were kept have none.
export const moment = (iso) =>
  iso && new Date(iso).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

export function listed(names, most = 4, total = names.length) {
  const named = names.slice(0, most).map((name) => `“${name}”`);
  if (total > most) named.push(`${whole(total - most)} more`);
  return new Intl.ListFormat("en-GB").format(named);
}

export function shortened(name, most) {
  const chars = [...name];
  // The end is kept, since peers' names tend to differ there.
  const half = Math.floor((most - 1) / 2);
  return chars.length > most ? `${chars.slice(0, half).join("")}…${chars.slice(-half).join("")}` : name;
}
