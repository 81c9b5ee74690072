// For each class, the tail against its objective and the targets' shares, over time.

const plot = { left: 54, right: 396, top: 8, bottom: 108, width: 400, height: 128 };
/** The charts show the shortest of these spans that holds all the traffic. */
const spans = [60e3, 120e3, 300e3, 900e3];
const targetFills = 5;
const shownClasses = 4;

function drawCharts(report) {
  const busy = report.series.filter((s) => sum(s.requests) > 0);
  if (busy.length === 0) return section("charts", "Over time", "", html("p", { class: "empty" }, "No requests in the last 15 minutes."));
  const { step_ms: step, requests: { length } } = busy[0];
  const needed = length - Math.min(...busy.map((s) => s.requests.findIndex((n) => n > 0)));
  const steps = Math.min(length, (spans.find((span) => span / step >= needed) ?? Infinity) / step);
  const time = { steps, span: steps * step, cut: (values) => values.slice(-steps), x: (i) => plot.left + (i / steps) * (plot.right - plot.left) };
  return section("charts", "Over time", `In steps of ${duration(step)}`,
    fold("charts", busy, shownClasses, (s) => sum(s.missed) + sum(s.failed)).map((series) =>
      html("div", { class: "pair", "data-key": series.class }, drawTail(series, time), drawShares(series, time, report.targets))),
    busy.length > shownClasses && foldButton("charts", `Show all ${busy.length} classes`));
}

/** The height of a share of the plot. */
const yOf = (share) => plot.bottom - Math.min(1, share) * (plot.bottom - plot.top);
const yLabel = (share, text) => svg("text", { x: plot.left - 5, y: yOf(share) + 4, "text-anchor": "end" }, text);

function chart(description, time, ...content) {
  const xLabel = (share, anchor, text) => svg("text", { x: time.x(share * time.steps), y: plot.height - 4, "text-anchor": anchor }, text);
  return svg("svg", { class: "chart", viewBox: `0 0 ${plot.width} ${plot.height}`, role: "img", "aria-label": description },
    svg("rect", { class: "ground", x: plot.left, y: plot.top, width: plot.right - plot.left, height: plot.bottom - plot.top }),
    xLabel(0, "start", `${time.span / 60e3} min ago`), xLabel(1, "end", "now"), content);
}

const legend = (entries) => html("ul", { class: "legend" }, entries.map(({ fill, label }) =>
  html("li", {}, svg("svg", { width: 16, height: 12, "aria-hidden": "true" }, svg("rect", { width: 16, height: 12, fill: `url(#fill-${fill})` })), label)));

function drawTail(series, time) {
  const limits = time.cut(series.limit_ms);
  const points = time.cut(series.tail_ms).map((tail, i) => ({ i, tail, limit: limits[i] })).filter((p) => p.limit > 0);
  const caption = (text) => html("figcaption", {}, html("b", {}, series.class), ` ${text}`);
  if (points.length === 0) return html("figure", {}, caption("latency"), html("p", { class: "empty" }, "No request was timed against an objective."));

  const latest = points.at(-1), worst = Math.max(...points.map((p) => p.tail)), loosest = Math.max(...limits);
  // One very late step must not flatten the rest, so the scale ends at three times the objective.
  const top = loosest * Math.min(3, Math.max(1.25, Math.ceil(2 * worst / loosest) / 2));
  const at = (p) => `${time.x(p.i + 0.5).toFixed(1)} ${yOf(p.tail / top).toFixed(1)}`;
  const late = points.filter((p) => p.tail > p.limit);
  // An objective holds until a step shows another.
  const objective = points.map((p, n) => `${n ? `H${time.x(p.i)}V` : `M${plot.left} `}${yOf(p.limit / top)}`).join("") + `H${plot.right}`;
  const summary = `${latest.i < time.steps - recentSteps ? "none lately" : `latest ${duration(latest.tail)}`}, worst ${duration(worst)}`;
  return html("figure", {}, caption(`${series.metric} ${series.percentile}: ${summary}`),
    chart(`${summary}, against ${duration(latest.limit)}`, time,
      yLabel(0, "0"), yLabel(latest.limit / top, duration(latest.limit)), top > 1.3 * latest.limit && yLabel(1, duration(top) + (worst > top ? "+" : "")),
      svg("path", { class: "objective", d: objective }),
      svg("path", { class: "tail", d: points.map((p, n) => `${points[n - 1]?.i === p.i - 1 ? "L" : "M"}${at(p)}h0`).join("") }),
      svg("path", { class: "late", d: late.map((p) => `M${at(p)}m0 -5l5 9h-10z`).join("") })),
    html("ul", { class: "legend" }, html("li", {}, "- - objective"), html("li", {}, mark("warn"), `over it in ${late.length} of ${count(points.length, "step")}`)));
}

/** The busiest targets get a band each. With few targets, each has the same fill in every chart. */
function bandsOf(series, time, targets) {
  const answered = series.targets.map((t) => ({ label: t.target, values: time.cut(t.requests) })).filter((b) => sum(b.values) > 0);
  const named = [...answered].sort((a, b) => sum(b.values) - sum(a.values)).slice(0, targetFills).sort((a, b) => byName(a.label, b.label));
  const rest = answered.filter((b) => !named.includes(b));
  const known = unique([...targets.map((t) => t.name), ...named.map((b) => b.label)]);
  const order = known.length <= targetFills ? known.reverse() : named.map((b) => b.label);
  const totals = time.cut(series.requests);
  const together = (bands) => totals.map((_, i) => sum(bands.map((b) => b.values[i])));
  return [
    ...named.map((b) => ({ ...b, fill: order.indexOf(b.label) })),
    { label: count(rest.length, "other"), fill: "rest", values: together(rest) },
    { label: "job, reply or error", fill: "none", values: together(answered).map((n, i) => totals[i] - n) },
  ].filter((b) => sum(b.values) > 0);
}

function drawShares(series, time, targets) {
  const totals = time.cut(series.requests), below = totals.map(() => 0);
  const bands = bandsOf(series, time, targets);
  const areas = bands.map(({ fill, values }) => {
    const columns = values.map((n, i) => {
      if (n === 0) return "";
      const from = yOf(below[i] / totals[i]), to = yOf((below[i] += n) / totals[i]);
      return `M${time.x(i).toFixed(1)} ${from.toFixed(1)}V${to.toFixed(1)}H${time.x(i + 1).toFixed(1)}V${from.toFixed(1)}z`;
    });
    return svg("path", { fill: `url(#fill-${fill})`, d: columns.join("") });
  });
  const entries = bands.map(({ fill, label, values }) => ({ fill, label: `${label} ${percent(sum(values) / sum(totals))}` }));
  return html("figure", {},
    html("figcaption", {}, html("b", {}, series.class), ` traffic: ${count(sum(totals), "request")}, ${sum(time.cut(series.failed))} failed`),
    chart(entries.map((e) => e.label).join(", "), time, yLabel(0, "0"), yLabel(1, "100%"), areas),
    legend(entries));
}
