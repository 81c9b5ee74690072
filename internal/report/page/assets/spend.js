// What targets and tenants have spent, and what their budgets have left.

const shownSpenders = 5;
const budgetLevels = { ok: "good", low: "warn", spent: "bad" };

/** Amounts come as exact text. A reader gets hundredths, or three figures where that is finer. */
function cash(amount) {
  const value = Number(amount), places = value > 0 ? 2 - Math.floor(Math.log10(value)) : 2;
  return value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: Math.max(2, places) });
}

const spendersOf = ({ spend }) => (spend
  ? [...spend.targets.map((s) => ({ ...s, kind: "target" })), ...spend.tenants.map((s) => ({ ...s, kind: "tenant" }))] : []);

const describeAllowance = (budget, now) => `${cash(budget.left)} left of ${cash(budget.limit)} per ${budget.per}; renews in ${between(now, budget.renews)}`;

function drawSpentBudgets(report) {
  const spent = spendersOf(report).filter((s) => s.budgets?.some((b) => b.state === "spent"));
  const names = (kind) => spent.filter((s) => s.kind === kind).map((s) => s.name);
  return spent.length > 0 && banner("drained", "budget", "Budget spent",
    names("target").length > 0 && `No new requests go to ${someOf(names("target"), 6)}. `,
    names("tenant").length > 0 && `Requests from ${someOf(names("tenant"), 6)} get 429.`);
}

function drawSpend(report) {
  const all = spendersOf(report);
  if (all.length === 0) return null;
  const most = Math.max(1e-9, ...all.map((s) => Number(s.month)));
  const shown = fold("spend", all, shownSpenders, (s) => (s.budgets?.some((b) => b.state !== "ok") ? 2 : 0) + Number(s.month) / most);
  return section("spend", "Spend", "By the calendar, in UTC",
    shown.map((s) => drawSpender(s, report)),
    all.length > shownSpenders && foldButton("spend", `Show all ${all.length}`));
}

function drawSpender(s, { at, spend }) {
  const purposes = Object.entries(s.purposes).filter(([, amount]) => Number(amount) > 0).map(([name, amount]) => `${name}s ${cash(amount)}`);
  return html("div", { "data-key": `${s.kind} ${s.name}` },
    html("p", {}, html("b", {}, s.name), " ", html("small", {}, s.kind),
      spend.targets.length > 0 && ` ${cash(s.hour)} this hour, ${cash(s.day)} today, ${cash(s.month)} this month`),
    purposes.length > 0 && html("small", { class: "line" }, `This month: ${purposes.join(", ")}.`,
      Number(s.estimated) > 0 && ` Of that, ${cash(s.estimated)} is estimated.`),
    s.budgets?.map((b) => html("small", { class: "line" }, mark(budgetLevels[b.state]), " ", describeAllowance(b, at))),
    s.rate_limits?.map((r) => html("small", { class: "line" }, `${r.used.toLocaleString("en")} of ${r.limit.toLocaleString("en")} ${r.unit} this ${r.per}`)));
}
