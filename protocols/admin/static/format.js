// Numbers and times as people read them. Times are in the browser's zone.

export const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
export const whole = new Intl.NumberFormat("en").format;
export const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
export const size = (bytes) => (bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} KiB` : `${whole(Math.round(bytes / 2 ** 20))} MiB`);

export function duration(ms) {
  const units = [[86400e3, "d"], [3600e3, "h"], [60e3, "min"]];
  const [length, unit] = units.find(([length]) => ms >= 2 * length) ?? [1e3, "s"];
  return `${Math.floor(ms / length)} ${unit}`;
}

const TIME = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });

// With its date, unless that is today's.
export function clockTime(ms) {
  const date = DATE.format(ms);
  return date === DATE.format(Date.now()) ? TIME.format(ms) : `${date}, ${TIME.format(ms)}`;
}
