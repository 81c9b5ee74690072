// What each target's tail is made of, against the objective with the least slack.

const budgetParts = [
  { field: "network_ms", label: "network", fill: 1 },
  { field: "queue_and_prefill_ms", label: "queue and prefill", fill: 0 },
  { field: "streaming_ms", label: "streaming", fill: 2 },
  { field: "handling_ms", label: "proxy", fill: 3 },
  { field: "client_network_ms", label: "client network", fill: 4 },
  { field: "reserve_ms", label: "reserve", fill: "rest" },
];
/** How far along its bar the objective stands, in percent. The rest is room to show an excess. */
const objectiveAt = 80;
const shownBudgets = 4;

function drawBudgets(report) {
  const all = activeOf(report.lineups).flatMap((lineup) => lineup.targets.filter((seat) => seat.budget)
    .sort((a, b) => byName(a.target, b.target)).map((seat) => ({ lineup, seat })));
  if (all.length === 0) return section("budgets", "Latency budget", "", html("p", { class: "empty" }, "No target has been measured yet."));
  const shown = fold("budgets", all, shownBudgets, ({ lineup, seat }) => interestOf(seat, lineup));
  return section("budgets", "Latency budget", "The upright line is the objective",
    legend(budgetParts.filter((part) => shown.some(({ seat }) => seat.budget[part.field] >= 1))),
    html("div", { class: "bars" }, shown.map(drawBudget)),
    all.length > shownBudgets && foldButton("budgets", `Show all ${all.length}`));
}

function drawBudget({ lineup, seat: { target, budget } }) {
  const limit = budget.objective.limit_ms, left = limit - sum(budgetParts.map((part) => budget[part.field]));
  const parts = budgetParts.filter((part) => budget[part.field] >= 1);
  const words = parts.map((part) => `${part.label} ${duration(budget[part.field])}`).join(" + ");
  let x = 0;
  const bars = parts.map(({ field, fill }) => {
    const from = x;
    x = Math.min(100, x + objectiveAt * budget[field] / limit);
    return svg("rect", { x: `${from}%`, width: `${x - from}%`, y: 3, height: 14, fill: `url(#fill-${fill})` });
  });
  return html("div", { class: "budget", "data-key": `${lineup.model} ${lineup.class} ${target}` },
    html("p", {}, html("b", {}, target), html("small", {}, `${lineup.class} on ${lineup.model}`),
      html("span", {}, left < 0 ? [mark("bad"), ` ${duration(-left)} over `] : `${duration(left)} left of `, duration(limit))),
    svg("svg", { width: "100%", height: 20, "aria-hidden": "true" },
      svg("rect", { class: "ground", width: `${objectiveAt}%`, y: 3, height: 14 }), bars,
      svg("line", { class: "limit", x1: `${objectiveAt}%`, x2: `${objectiveAt}%`, y1: 0, y2: 20 })),
    html("small", { class: "line" }, `${budget.objective.metric} ${budget.objective.percentile}: ${words || "under 1ms"}`,
      budget.connection_ms >= limit / 100 && `; a new connection adds ${duration(budget.connection_ms)}`));
}
