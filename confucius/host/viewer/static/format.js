// Numbers as people read them. What is unknown never reads as zero.

const known = (show) => (value) => (typeof value === "number" ? show(value) : "–");
const exactly = new Intl.NumberFormat("en");
const roughly = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
// A reward of 0.0004 is not 0, and one of 0.9996 is not 1.
const finely = new Intl.NumberFormat("en", {
  maximumFractionDigits: 4,
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
});

export const decimal = known((value) => finely.format(value || 0));
export const count = known(exactly.format);
export const compact = known(roughly.format);
export const percent = known((value) => `${(value * 100).toFixed(1)}%`);
export const usd = known(
  (value) => `$${value.toFixed(value === 0 || value >= 1 ? 2 : value >= 0.01 ? 3 : 4)}`,
);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (keyword) => String(keyword).replaceAll("_", " ");
export const moment = (seconds) =>
  new Date(seconds * 1000).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });

export const duration = known((seconds) => {
  if (seconds < 59.5) return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} m ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} m`;
});

/** The next round number, for the end of an axis. */
export function roundedUp(value, digits = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8]) {
  if (value <= 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return [...digits, 10].map((each) => each * unit).find((each) => each >= value) ?? value;
}
