// What a reader must not miss: injected faults, degraded service, a failing store and drains.

const faultEffects = {
  delay: (fault) => `are delayed by ${duration(fault.delay_ms)}`,
  reset: () => "are reset",
  stall: () => "stall",
};

function describeFault(fault, now) {
  const effect = faultEffects[fault.kind]?.(fault) ?? `get a ${fault.kind}`;
  return `${percent(fault.share)} of attempts ${effect}, for another ${between(now, fault.until)}`;
}

const banner = (kind, key, label, ...text) =>
  html("p", { class: `banner ${kind}`, "data-key": `${kind} ${key}` }, html("b", {}, label), " ", html("span", {}, text));

function drawFaults(report) {
  const faults = groupBy(report.targets.filter((t) => t.fault), (t) => describeFault(t.fault, report.at));
  return [...faults].map(([effect, targets]) => banner("fault", targets[0].name, "Fault injected",
    `${someOf(targets.map((t) => t.name), 6)}: ${effect}. This is a rehearsal on real traffic. End it with `,
    html("code", {}, `caddy llm-failover fault ${targets.length > 1 ? "TARGET" : targets[0].name} --clear`)));
}

function drawDegraded(report) {
  return [...groupBy(report.degraded, (d) => d.class)].map(([name, entries]) => {
    const since = Math.min(...entries.map((d) => new Date(d.since)));
    const { steps } = entries[0];
    return banner("degraded", name, "Degraded",
      `Class ${name} on ${someOf(entries.map((d) => d.model))}, for ${between(since, report.at)}. `,
      steps.length > 0 ? `Its steps: ${steps.join(", ")}.` : "It has no degrade steps, so the likeliest target is tried.");
  });
}

function drawBanners(report) {
  const { store } = report;
  const drained = report.targets.filter((t) => t.drained).map((t) => `${t.name} (${t.in_flight} in flight)`);
  return html("div", { id: "banners", "data-key": "banners" },
    drawFaults(report),
    drawDegraded(report),
    drawSpentBudgets(report),
    store.error && banner("store", "", "Store failing",
      `${store.kind}: ${store.error.replace(/\.$/, "")}. Jobs and pinned requests get 503; other traffic goes on.`),
    drained.length > 0 && banner("drained", "", "Drained", `No new requests go to ${someOf(drained, 6)}.`));
}
