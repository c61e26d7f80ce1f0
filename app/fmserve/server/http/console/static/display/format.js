// Numbers in words. The locale is fixed, so that a figure reads as it does in the API's replies.

export const NO_FIGURE = "–";

const format = (options) => new Intl.NumberFormat("en-US", options).format;
const withMinus = (text) => text.replace("-", "−");
const threeDigits = format({ maximumSignificantDigits: 3 });
const twoDigits = format({ maximumSignificantDigits: 2 });
const threePlaces = { minimumFractionDigits: 3, maximumFractionDigits: 3 };
const [plain, withSign] = [format(threePlaces), format({ ...threePlaces, signDisplay: "exceptZero" })];

export const whole = format({ maximumFractionDigits: 0 });
export const compact = format({ notation: "compact", maximumSignificantDigits: 3 });
export const share = format({ style: "percent", maximumSignificantDigits: 2 });
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const rate = (perSecond) => (perSecond < 100 ? threeDigits(perSecond) : whole(perSecond));
export const probability = (p) => (p > 0 && p < 1e-4 ? p.toExponential(2) : p.toPrecision(3));
export const amount = format({ maximumSignificantDigits: 6 });
export const times = (ratio) => `${twoDigits(ratio)} ×`;
export const decimal = (x) => withMinus(Math.abs(x) < 1e5 ? plain(x) : x.toExponential(2));
export const signed = (x) => (Math.abs(x) < 1e5 ? withMinus(withSign(x)) : (x > 0 ? "+" : "") + decimal(x));
export const clock = (date) => date.toLocaleTimeString("en-GB", { timeStyle: "long" });

/** A time as the server writes it, in UTC, and with its day. */
export const moment = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
export const ago = (time) => `${duration(Math.max(0, Date.now() - Date.parse(time)) / 1000)} ago`;
export const calibration = (ratio) => (ratio == null ? NO_FIGURE : ratio.toFixed(2));

/** Long ids tend to share their start or their end, so both are kept. */
export const shortened = (text, most) =>
  text.length > most ? `${text.slice(0, most / 2)}…${text.slice(-most / 2)}` : text;

export function latency(seconds) {
  return seconds < 1 ? `${twoDigits(seconds * 1000)} ms` : `${twoDigits(seconds)} s`;
}

export function duration(seconds) {
  if (seconds < 100) return `${Math.round(seconds)} s`;
  if (seconds < 100 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function listed(names, most = 8) {
  const rest = names.length > most ? ` and ${whole(names.length - most)} more` : "";
  return names.slice(0, most).join(", ") + rest;
}
