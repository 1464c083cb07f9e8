// Words and numbers, written as `feedline status` writes them.

import { present } from "./elements.js";

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const brief = formatter({ maximumSignificantDigits: 3 });
export const whole = formatter({ maximumFractionDigits: 0 });
export const tenths = formatter({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
export const percent = formatter({ style: "percent" });
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const phrase = (...parts) => present(parts).join(" · ");
export const words = (name) =>
  String(name).toLowerCase().replaceAll("_", " ").replace(" bound", "-bound");
export const clock = (unixTime) => new Date(unixTime * 1000).toLocaleTimeString("en-GB");
export const byName = new Intl.Collator("en", { numeric: true }).compare;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= step;
  return `${brief(value < 1 ? Number(value).toFixed(2) : value)}${units[unit]}`;
}
export const rate = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);
export const bytes = (value) =>
  scaled(Math.round(value), 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);

export function duration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}
export const ago = (seconds) => `${duration(Math.max(0, seconds))} ago`;
