// The async jobs that wait and run, and how the others ended.

function drawJobs({ jobs, store }) {
  const waiting = jobs.classes.filter((c) => c.queued + c.running > 0);
  const ended = Object.entries(jobs.finished).filter(([, n]) => n > 0).map(([how, n]) => `${n.toLocaleString("en")} ${how}`);
  const size = jobs.bytes < 1 << 20 ? `${Math.ceil(jobs.bytes / 1024)} KiB` : `${(jobs.bytes / (1 << 20)).toFixed(1)} MiB`;
  return section("jobs", "Jobs", `${size} in the ${store.kind} store`,
    store.error && html("p", { "data-key": "store" }, mark("bad"), " The store is failing, so these counts may be old."),
    waiting.length === 0 && html("p", { class: "empty" }, "None waits or runs."),
    waiting.map((c) => html("p", { "data-key": `class ${c.class}` }, html("b", {}, `${c.class}: `), `${c.running} running, ${c.queued} queued`,
      c.queued > 0 && `, the oldest for ${between(0, c.oldest_ms)}`, c.waits_for && `. They wait because ${c.waits_for}.`)),
    ended.length > 0 && html("small", { class: "line" }, `Ended on this instance: ${ended.join(", ")}.`));
}
