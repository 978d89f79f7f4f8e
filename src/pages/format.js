// Numbers and times as text. What is not known shows as a dash.

/** @typedef {(value: number | null | undefined) => string} Format */

/** @type {(format: (value: number) => string) => Format} */
const orDash = (format) => (value) => (typeof value === "number" ? format(value) : "–");

/** @param {Intl.NumberFormatOptions} options */
const numbers = (options) => new Intl.NumberFormat("en-US", options).format;

const whole = numbers({ maximumFractionDigits: 0 });
const tenths = numbers({ maximumFractionDigits: 1 });
const cents = numbers({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
const significant = numbers({ maximumSignificantDigits: 3 });

export const count = orDash(whole);
export const compact = orDash(numbers({ notation: "compact", maximumSignificantDigits: 3 }));
export const rate = orDash((value) => (value < 10 ? tenths(value) : whole(value)));
export const perSecond = orDash((value) => `${rate(value)}/s`);
export const latency = orDash((ms) => `${rate(ms)} ms`);

/** Money or tokens: a price may be far below a cent, and tokens are whole. */
export const weight = orDash((value) => {
  if (Number.isInteger(value)) return whole(value);
  return value < 0.1 ? significant(value) : cents(value);
});

export const duration = orDash((ms) => {
  if (ms < 1000) return `${Math.floor(ms)} ms`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (seconds < 60) return `${seconds} s`;
  if (minutes < 60) return twoUnits(minutes, "min", seconds % 60, "s");
  if (hours < 24) return twoUnits(hours, "h", minutes % 60, "min");
  return twoUnits(Math.floor(hours / 24), "d", hours % 24, "h");
});

/** @type {(large: number, largeUnit: string, small: number, smallUnit: string) => string} */
const twoUnits = (large, largeUnit, small, smallUnit) =>
  `${large} ${largeUnit}${small ? ` ${small} ${smallUnit}` : ""}`;

export const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" }).format;
export const clockMinute = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" }).format;

/** @type {<T>(items: T[], valueOf: (item: T) => number) => number} */
export const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);
