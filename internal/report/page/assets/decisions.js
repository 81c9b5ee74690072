// The timeline of decisions, newest first.

const shownDecisions = 5;
const decisionLevels = { info: "idle", warn: "warn", error: "bad" };
const goodKinds = ["admitted", "restored"];

function drawDecisions({ decisions, lineups, at }) {
  // A check whose shift is listed has already given it the real tail.
  const repeatsShift = (check) => check.kind === "checked" && decisions.some((d) =>
    d.kind === "shifted" && ["target", "model", "class", "predicted_ms", "measured_ms"].every((field) => d[field] === check[field]));
  const all = decisions.filter((d) => !repeatsShift(d));
  // Probes decide for idle classes too, which would crowd out the rest.
  const active = new Set(activeOf(lineups).map((l) => `${l.model} ${l.class}`));
  const interest = (d) => (!d.class || !d.model || active.has(`${d.model} ${d.class}`) ? 1 : 0);
  return section("decisions", "Decisions", "Newest first",
    all.length === 0 && html("p", { class: "empty" }, "None since Caddy started."),
    html("ol", {}, fold("decisions", all, shownDecisions, interest).map((d) => drawDecision(d, at))),
    all.length > shownDecisions && foldButton("decisions", `Show ${all.length - shownDecisions} more`));
}

function drawDecision(d, now) {
  const title = d.kind === "shifted" ? `shifted to ${d.target}` : `${d.target ?? ""} ${d.kind.replaceAll("_", " ")}`;
  return html("li", { "data-key": d.id },
    mark(goodKinds.includes(d.kind) ? "good" : decisionLevels[d.level] ?? "idle"),
    html("div", {},
      html("p", {}, html("b", {}, title), html("small", {}, [d.class, d.model].filter(isPresent).join(" on ")),
        html("time", { datetime: d.at, title: clock(d.at) }, `${between(d.at, now)} ago`)),
      html("p", {}, d.gate && `${d.gate}: `, d.reason),
      drawTimes(d)));
}

function drawTimes(d) {
  const pair = (...times) => html("p", { class: "times" }, times.map(([label, value]) => html("span", {}, `${label} `, html("b", {}, value))));
  if (d.predicted_ms) return pair(["predicted tail", duration(d.predicted_ms)], ["real", d.measured_ms ? duration(d.measured_ms) : "not yet known"]);
  if (d.measured_ms && d.threshold_ms) return pair(["measured", duration(d.measured_ms)], ["threshold", duration(d.threshold_ms)]);
  return d.measured_ms > 0 && pair(["real tail", duration(d.measured_ms)]);
}
