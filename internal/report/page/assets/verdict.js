// The line on top: how things stand, where traffic goes, and why.

/** Gravest first. The gravest that applies heads the verdict. */
const states = {
  failing: { level: "bad", word: "Requests are failing" },
  degraded: { level: "bad", word: "Degraded" },
  stranded: { level: "bad", word: "Outage" },
  slow: { level: "warn", word: "Too slow" },
  full: { level: "warn", word: "Busy" },
  moved: { level: "warn", word: "Failed over" },
  spilling: { level: "warn", word: "Spilling over" },
  drained: { level: "warn", word: "Drained" },
  returning: { level: "warn", word: "Recovering" },
  waiting: { level: "warn", word: "Jobs are waiting" },
  exposed: { level: "warn", word: "Serving" },
  well: { level: "good", word: "All is well" },
};
const gravity = (state) => Object.values(states).indexOf(state);

/** The verdict judges failures and lateness by so many steps of a series, so that it clears soon after they end. */
const recentSteps = 3;
const failingShare = 0.01;
/** Jobs that have waited for so many milliseconds are worth a word. */
const longWait = 5e3;

const nameAll = (seats) => (seats.length > 3 ? count(seats.length, "target") : someOf(seats.map((seat) => seat.target)));
const onePerTarget = (seats) => [...groupBy(seats, (seat) => seat.target).values()].map((same) => same[0]);

/** With no target admitted, one that is only busy, late or returning still answers. It is an outage if none can. */
function shortageFinding(causes) {
  const held = (test) => causes.filter((seat) => seat.verdicts.every((v) => v.pass || test(v)));
  const isRamp = (v) => v.code === "ramping";
  const returning = held(isRamp), busy = held((v) => isRamp(v) || v.gate === "capacity");
  const late = held((v) => isRamp(v) || !["policy", "readiness"].includes(v.gate));
  if (returning.length > 0) return { state: states.returning, causes, text: `is returning to ${nameAll(returning)}` };
  if (busy.length > 0) return { state: states.full, causes, text: `finds no free room at ${nameAll(busy)}` };
  if (late.length > 0) return { state: states.slow, causes, text: "has no target that fits its objective" };
  return { state: states.stranded, causes, text: "has no admitted target" };
}

/** Says where one lineup's traffic goes, and which seats are the cause. */
function routeFinding(lineup) {
  const causes = passedOver(lineup);
  const choice = lineup.choice && nameAll(carriers(lineup));
  const left = nameAll(causes);
  const all = (test) => causes.every((seat) => test(failing(seat)));
  if (lineup.degraded) return { state: states.degraded, causes, text: choice ? `gets reduced service at ${choice}` : "has no admitted target" };
  if (!choice) return shortageFinding(causes);
  if (causes.length === 0) {
    if (choiceOf(lineup).state !== "admitted") return { state: states.returning, causes, text: `is returning to ${lineup.choice}` };
    return { state: states.well, causes, text: `goes to ${choice}` };
  }
  if (causes.every(isRamping)) return { state: states.returning, causes, text: `is returning from ${choice} to ${left}` };
  if (all((v) => v.gate === "capacity")) return { state: states.spilling, causes, text: `overflows from ${left} to ${choice}` };
  return { state: all((v) => v.code === "drained") ? states.drained : states.moved, causes, text: `goes to ${choice} instead of ${left}` };
}

/** Says what a class's clients have just met, if that was bad. */
function resultFinding(series, isShort) {
  const recent = (values) => values.slice(-recentSteps);
  const failed = sum(recent(series.failed)) / Math.max(1, sum(recent(series.requests)));
  if (failed > failingShare) return { state: states.failing, text: `${percent(failed)} of ${series.class} fails` };
  const limits = recent(series.limit_ms);
  const late = recent(series.tail_ms).map((tail, i) => tail > limits[i]).filter((_, i) => limits[i] > 0);
  if (!isShort && late.length > 1 && late.every(Boolean)) return { state: states.slow, text: `${series.class} misses its objective` };
  return null;
}

/** A backlog that is being worked off is no trouble. One of which nothing runs is. */
function jobsFinding(jobs) {
  const isStuck = jobs.running === 0 && Boolean(jobs.waits_for);
  const text = `${count(jobs.queued, `${jobs.class} job`)} ${jobs.queued === 1 ? "waits" : "wait"}`;
  return { state: isStuck ? states.waiting : states.well, causes: [], text, why: isStuck && [`${jobs.class} jobs wait because `, jobs.waits_for] };
}

/** Gives one finding for each distinct thing that there is to say, gravest first. */
function findingsOf(report) {
  const lineups = activeOf(report.lineups);
  const routes = lineups.map((lineup) => ({ lineup, ...routeFinding(lineup) }));
  const findings = [...groupBy(routes, (r) => `${r.state.word} ${r.text}`).values()].map((same) => ({
    state: same[0].state,
    causes: same.flatMap((r) => r.causes),
    text: `${subjectOf(same.map((r) => r.lineup), lineups)} ${same[0].text}`,
  }));
  for (const series of report.series) {
    const finding = resultFinding(series, lineups.some((l) => l.class === series.class && (l.degraded || !l.choice)));
    if (finding) findings.push({ causes: [], ...finding });
  }
  findings.push(...report.jobs.classes.filter((c) => c.queued > 0 && c.oldest_ms >= longWait).map(jobsFinding));
  const named = new Set(findings.flatMap((f) => f.causes).map((seat) => seat.target));
  const ill = lineups.flatMap((l) => l.targets).filter((seat) => standing(seat).level === "bad" && !named.has(seat.target));
  const out = onePerTarget(ill);
  if (out.length > 0) findings.push({ state: states.exposed, causes: out, text: `${nameAll(out)} ${out.length > 1 ? "are" : "is"} out` });
  return findings.sort((a, b) => gravity(a.state) - gravity(b.state));
}

/** Names some of the lineups in as few words as tell them from the rest. */
function subjectOf(some, all) {
  if (some.length === all.length) return "traffic";
  for (const field of ["class", "model"]) {
    const names = unique(some.map((l) => l[field]));
    if (all.filter((l) => names.includes(l[field])).length === some.length) return names.length > 1 ? `traffic for ${someOf(names)}` : names[0];
  }
  const names = some.map((l) => `${l.class} on ${l.model}`);
  return names.length > 1 ? `traffic for ${someOf(names, 2)}` : names[0];
}

function verdictOf(report) {
  const findings = findingsOf(report);
  let { level, word } = findings[0]?.state ?? states.well;
  if (level === "good" && (report.store.error || report.targets.some((t) => t.fault))) ({ level, word } = states.exposed);
  if (level === "good" && !report.lineups.some(isActive)) [level, word] = ["idle", "No requests lately"];
  const clauses = findings.map((f) => f.text);
  const causes = onePerTarget(findings.flatMap((f) => f.causes));
  // A target that is named as a cause already says what the jobs wait for.
  const waits = findings.map((f) => f.why).filter((why) => why && !causes.some((seat) => why[1].startsWith(`${seat.target} `)));
  return { level, word, text: clauses.slice(0, 2).join("; "), more: clauses.slice(2), causes, waits };
}

const shownCauses = 3;

function drawVerdict({ level, word, text, more = [], causes = [], waits = [] }, report) {
  const drawCause = (seat) => {
    const verdict = ailment(seat) ?? failing(seat);
    return html("li", {}, html("b", {}, `${seat.target} fails ${verdict.gate}: `), verdict.reason);
  };
  return [
    html("h1", { role: "status" }, mark(level), html("span", {}, html("b", {}, `${word}: `), text)),
    more.length > 0 && html("p", { "data-key": "more" }, `Also: ${more.slice(0, 3).join("; ")}${more.length > 3 ? `; and ${more.length - 3} more` : ""}.`),
    causes.length + waits.length > 0 && html("ul", {}, causes.slice(0, shownCauses).map(drawCause),
      waits.map(([who, why]) => html("li", {}, html("b", {}, who), why)),
      causes.length > shownCauses && html("li", {}, `and ${count(causes.length - shownCauses, "more target")}, below`)),
    report && html("small", { class: "line" }, drawLastMinute(report.lineups),
      `As this instance${report.local_region && ` in ${report.local_region}`} saw it at ${clock(report.at)}.`),
  ];
}

/** Each class has objectives of its own, so their misses are never added up. */
function drawLastMinute(lineups) {
  const classes = [...groupBy(lineups.filter((l) => l.traffic.requests > 0), (l) => l.class)].sort(([a], [b]) => byName(a, b));
  if (classes.length === 0) return "No requests in the last minute. ";
  return classes.map(([name, same]) => html("span", { class: "line", "data-key": name },
    html("b", {}, name), `, last minute: ${describeTraffic(same.map((l) => l.traffic))}. `));
}
