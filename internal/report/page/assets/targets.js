// For each model, a table of targets by classes.

const shownModels = 4;
const shownTargets = 8;

function drawTargets(report) {
  const models = [...groupBy(report.lineups, (l) => l.model).values()];
  const urgency = (lineups) => (lineups.some(isActive) ? 100 : 0) - Math.min(...activeOf(lineups).map((l) => gravity(routeFinding(l).state)));
  return section("targets", "Targets", "Open a cell for all five gates' reasons",
    fold("models", models, shownModels, urgency).map(drawModel),
    models.length > shownModels && foldButton("models", `Show all ${models.length} models`));
}

/** The rows keep one order whatever happens, so that none moves under the reader's eye. */
function drawModel(all) {
  const { model } = all[0];
  const idle = all.length - activeOf(all).length;
  const lineups = isUnfolded(`classes ${model}`) ? all : activeOf(all);
  // A row holds one target's seats, in the order of the lineups.
  const rows = [...groupBy(lineups.flatMap((l) => l.targets), (seat) => seat.target).values()]
    .sort(([a], [b]) => a.rank - b.rank || byName(a.target, b.target));

  const inHand = new Set([...document.querySelectorAll("tr:focus-within, tr:has([open])")].map((row) => row.dataset.key));
  const keyOf = (row) => printable(`${model} ${row[0].target}`);
  const interest = (row) => (inHand.has(keyOf(row)) ? 10 : 0) + (row[0].site.fault ? 2 : 0) +
    Math.max(...row.map((seat, i) => interestOf(seat, lineups[i])));
  const shown = fold(`targets ${model}`, rows, shownTargets, interest);
  const hidden = rows.filter((row) => !shown.includes(row)).map((row) => standing(row.find(failing) ?? row[0]));
  const hiddenWords = [...groupBy(hidden, (s) => s.word)].map(([word, same]) => `${same.length} ${word}`);

  return html("div", { class: "model", "data-key": model },
    html("div", { class: "scrolls" }, html("table", {},
      html("thead", {}, html("tr", {}, html("th", { scope: "col" }, html("small", {}, "model "), model), lineups.map(drawClassHeading))),
      html("tbody", {}, shown.map((row) => html("tr", { "data-key": keyOf(row) },
        drawTargetHeading(row[0]), row.map((seat, i) => drawSeat(seat, lineups[i]))))))),
    rows.length > shownTargets && foldButton(`targets ${model}`, `Show ${hidden.length} more: ${hiddenWords.join(", ")}`),
    all[0].serving_targets > rows.length && html("small", {}, `${all[0].serving_targets - rows.length} more targets are not listed. `),
    idle > 0 && html("span", {}, foldButton(`classes ${model}`, `Show ${idle} idle ${idle > 1 ? "classes" : "class"}`)));
}

function drawClassHeading(lineup) {
  const notes = [
    lineup.objectives.map(describeObjective).join(", "),
    lineup.suggestion && `suggested: ${describeObjective(lineup.suggestion.objective)}`,
    lineup.backup && `hedges to ${lineup.backup} after ${duration(lineup.hedge_after_ms)}`,
    lineup.hedge_burst > 0 && lineup.hedge_budget < 1 && "HEDGE BUDGET SPENT",
    lineup.transition_ms > 0 && `looser admission for ${between(0, lineup.transition_ms)}`,
  ];
  return html("th", { scope: "col", "data-key": lineup.class }, html("small", {}, "class "), lineup.class, " ",
    lineup.degraded && html("span", { class: "tag bad" }, "degraded"),
    html("small", { class: "line" }, notes.filter(isPresent).join(" · ")));
}

function drawTargetHeading({ site: target, isLocal }) {
  const notes = [
    target.region !== target.name && target.region, isLocal && "local", target.tier > 0 && `tier ${target.tier}`,
    `${target.in_flight}${target.capacity > 0 ? `/${target.capacity}` : ""}\u00a0in\u00a0flight`,
  ];
  return html("th", { scope: "row" }, target.name, " ",
    target.fault && html("span", { class: "tag fault" }, "fault injected"),
    html("small", { class: "line" }, notes.filter(isPresent).join(" · ")));
}

function drawSeat(seat, lineup) {
  const { level, word } = standing(seat);
  const isChoice = seat.target === lineup.choice;
  const causes = unique([failing(seat), ailment(seat)]).filter((v) => v && v.code !== "use_on");
  const drawGate = (v) => html("span", { class: v.pass ? "gate" : "gate fails" }, `${v.pass ? "✓" : "✕"} ${v.gate}`);
  return html("td", { class: `${level}${isChoice ? " choice" : ""}`, "data-key": lineup.class }, html("details", {},
    html("summary", {},
      html("span", { class: "standing" },
        html("span", { class: "narrow-only" }, lineup.class),
        html("b", {}, mark(level), " ", word),
        isChoice && html("span", { class: "tag" }, "first choice"),
        html("small", {}, `${percent(seat.share)} of last minute`, seat.budget && ` · ${seat.budget.objective.percentile} ${duration(seat.budget.tail_ms)}`)),
      html("span", { class: "gates" }, seat.verdicts.map(drawGate)),
      causes.map((v) => html("span", { class: "reason" }, v.reason))),
    html("dl", {},
      seat.verdicts.map((v) => [html("dt", {}, drawGate(v)), html("dd", {}, v.reason)]),
      html("dt", {}, "attempts"),
      html("dd", {}, `${percent(seat.error_rate)} fail, ${percent(seat.timeout_rate)} time out, ${percent(seat.cancel_rate)} are cancelled`))));
}
