// Words for numbers, times and lists.

function duration(ms) {
  const size = Math.abs(ms);
  if (size > 0 && size < 1) return "<1ms";
  if (size < 999.5) return `${Math.round(ms)}ms`;
  if (size < 10e3) return `${+(ms / 1e3).toFixed(2)}s`;
  if (size < 120e3) return `${Math.round(ms / 1e3)}s`;
  if (size < 7200e3) return `${Math.round(ms / 60e3)}min`;
  return `${Math.round(ms / 3600e3)}h`;
}

/** The time between two moments, to the second. */
function between(from, to) {
  const seconds = Math.max(0, Math.round((new Date(to) - new Date(from)) / 1e3));
  return seconds === 0 ? "0s" : duration(seconds * 1e3);
}

const clockFormat = new Intl.DateTimeFormat("en-GB", { timeStyle: "long" });
const clock = (moment) => clockFormat.format(new Date(moment));

function percent(share) {
  if (share > 0 && share < 0.01) return "<1%";
  if (share > 0.99 && share < 1) return ">99%";
  return `${Math.round(100 * share)}%`;
}

const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);
const unique = (values) => [...new Set(values)];
const byName = new Intl.Collator("en", { numeric: true }).compare;

function someOf(names, most = 3) {
  const shown = names.length > most ? [...names.slice(0, most - 1), `${names.length - most + 1} more`] : names;
  return shown.length > 1 ? `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}` : shown.join("");
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const describeObjective = (o) => `${o.metric} ${o.percentile} ${o.auto ? `auto (${o.learning ? "still learning" : duration(o.limit_ms)})` : duration(o.limit_ms)}`;

function describeTraffic(counts) {
  const total = (field) => sum(counts.map((c) => c[field]));
  return `${count(total("requests"), "request")}, ${total("failed")} failed, ${total("missed")} missed the objective, ${total("degraded")} degraded`;
}
