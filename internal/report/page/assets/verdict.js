// The line on top: how things stand, where traffic goes, and why.

/** Gravest first. The gravest that applies heads the verdict. */
const states = {
  failing: { level: "bad", word: "Requests are failing" },
  degraded: { level: "bad", word: "Degraded" },
  stranded: { level: "bad", word: "Outage" },
  slow: { level: "warn", word: "Too slow" },
  moved: { level: "warn", word: "Failed over" },
  spilling: { level: "warn", word: "Spilling over" },
  drained: { level: "warn", word: "Drained" },
  returning: { level: "warn", word: "Recovering" },
  exposed: { level: "warn", word: "Serving" },
  well: { level: "good", word: "All is well" },
};
const gravity = (state) => Object.values(states).indexOf(state);

/** The verdict judges failures and lateness by so many steps of a series, so that it clears soon after they end. */
const recentSteps = 3;
const failingShare = 0.01;

const nameAll = (seats) => (seats.length > 3 ? count(seats.length, "target") : someOf(seats.map((seat) => seat.target)));
const onePerTarget = (seats) => [...groupBy(seats, (seat) => seat.target).values()].map((same) => same[0]);

/** Says where one lineup's traffic goes, and which seats are the cause. */
function routeFinding(lineup) {
  const causes = passedOver(lineup);
  const choice = lineup.choice && nameAll(carriers(lineup));
  const left = nameAll(causes);
  const all = (test) => causes.every((seat) => test(failing(seat)));
  if (lineup.degraded) return { state: states.degraded, causes, text: choice ? `gets reduced service at ${choice}` : "has no admitted target" };
  if (!choice) return { state: states.stranded, causes, text: "has no admitted target" };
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
  return { level, word, text: clauses.slice(0, 2).join("; "), more: clauses.slice(2), causes: onePerTarget(findings.flatMap((f) => f.causes)) };
}

const shownCauses = 3;

function drawVerdict({ level, word, text, more = [], causes = [] }, report) {
  const drawCause = (seat) => {
    const verdict = ailment(seat) ?? failing(seat);
    return html("li", {}, html("b", {}, `${seat.target} fails ${verdict.gate}: `), verdict.reason);
  };
  return [
    html("h1", { role: "status" }, mark(level), html("span", {}, html("b", {}, `${word}: `), text)),
    more.length > 0 && html("p", { "data-key": "more" }, `Also: ${more.slice(0, 3).join("; ")}${more.length > 3 ? `; and ${more.length - 3} more` : ""}.`),
    causes.length > 0 && html("ul", {}, causes.slice(0, shownCauses).map(drawCause),
      causes.length > shownCauses && html("li", {}, `and ${count(causes.length - shownCauses, "more target")}, below`)),
    report && html("small", { class: "line" }, `Last minute: ${describeTraffic(report.lineups.map((l) => l.traffic))}. `,
      `As this instance${report.local_region && ` in ${report.local_region}`} saw it at ${clock(report.at)}.`),
  ];
}
