// Questions about lineups and their seats, answered as the status command answers them.

const isActive = (lineup) => lineup.in_use || lineup.degraded || lineup.traffic.requests > 0;

/** Gives them all while none is active. */
const activeOf = (lineups) => (lineups.some(isActive) ? lineups.filter(isActive) : lineups);

/** The first gate that fails. Any after it are usually its symptoms. */
const failing = (seat) => seat.verdicts.find((v) => !v.pass);

/** The first gate that fails for the target's health, and not by policy. */
const ailment = (seat) => seat.verdicts.find((v) => !v.pass && v.gate !== "policy");

const isRamping = (seat) => failing(seat)?.code === "ramping" || (seat.admitted && seat.state === "recovering");

function standing(seat) {
  const verdict = failing(seat);
  if (isRamping(seat)) return { level: "warn", word: "recovering" };
  if (verdict?.code === "use_on" && !ailment(seat)) return { level: "idle", word: "standby" };
  if (verdict) {
    const isMild = !ailment(seat) || ailment(seat).gate === "capacity";
    const code = verdict.code === "use_on" ? ailment(seat).code : verdict.code;
    return { level: isMild ? "warn" : "bad", word: code.replaceAll("_", " ").toUpperCase() };
  }
  if (seat.state === "excluded") return { level: "warn", word: "on trial" };
  return seat.proven ? { level: "good", word: "ok" } : { level: "idle", word: "unproven" };
}

/** Gives each seat its target, and its rank: by tier, then local before remote. Equal ranks share traffic. */
function placeSeats(report) {
  const targets = new Map(report.targets.map((t) => [t.name, t]));
  for (const seat of report.lineups.flatMap((l) => l.targets)) {
    seat.site = targets.get(seat.target);
    seat.isLocal = report.local_region !== "" && [report.local_region, ""].includes(seat.site.region);
    seat.rank = 2 * seat.site.tier + (seat.isLocal ? 0 : 1);
  }
  return report;
}

const choiceOf = (lineup) => lineup.targets.find((seat) => seat.target === lineup.choice);

/** The first choice is that of one conversation. Others may go to its equals. */
function carriers(lineup) {
  const chosen = choiceOf(lineup);
  const equals = lineup.targets.filter((seat) => seat !== chosen && seat.rank === chosen.rank && seat.admitted && seat.requests > 0);
  return [chosen, ...equals].sort((a, b) => byName(a.target, b.target));
}

/** The seats that outrank the first choice, and would have had the traffic were they not ill, drained or spent. */
function passedOver(lineup) {
  const rank = choiceOf(lineup)?.rank ?? Infinity;
  return lineup.targets.filter((seat) => seat.rank < rank && failing(seat) && (failing(seat).gate !== "policy" || ["drained", "budget"].includes(failing(seat).code)));
}

/** How much a reader needs to see this seat, when there are too many to show. */
function interestOf(seat, lineup) {
  if (seat.target === lineup.choice) return 5;
  if (seat.share >= 0.1) return 3 + seat.share;
  if (ailment(seat) || failing(seat)?.code === "drained") return 2 + seat.share;
  return seat.share + (seat.target === lineup.backup ? 1 : 0);
}
