// Fetches the report again and again, and draws it. page.go calls start once every script is in.

const refreshEvery = 2e3;
const refreshHiddenEvery = 15e3;
const patience = 5e3;

/** The latest report, when it came, and why none has come since. */
const contact = { report: null, at: 0, problem: "" };

/** Fetches JSON from this page's origin, or throws an error that says why not. */
async function fetchJSON(url, method = "GET") {
  url.username = url.password = ""; // fetch refuses them, and the browser remembers the login
  const unreachable = (error) => {
    if (error.name === "SyntaxError") throw new Error("something other than the proxy answered");
    throw new Error(error.name === "TimeoutError" ? `no answer came in ${duration(patience)}` : "the proxy cannot be reached");
  };
  const response = await fetch(url, { method, redirect: "manual", signal: AbortSignal.timeout(patience) }).catch(unreachable);
  if (response.type === "opaqueredirect" || response.status === 401) throw new Error("you are signed out; reload the page");
  if (!response.ok) throw new Error(`the answer was HTTP ${response.status} ${(await response.text().catch(unreachable)).trim().slice(0, 100)}`.trim());
  return response.json().catch(unreachable);
}

function draw() {
  const { report, problem } = contact;
  let verdict = report && verdictOf(report);
  if (problem) verdict = { level: "lost", word: "No contact", text: problem };
  document.body.className = verdict.level;
  document.title = printable(`${marks[verdict.level]} ${verdict.word} · LLM failover`);
  show(document.getElementById("contact"), problem && report &&
    html("p", {}, `No contact for ${between(contact.at, Date.now())}. This page shows ${clock(report.at)}, not the present. Still trying.`));
  show(document.getElementById("verdict"), drawVerdict(verdict, !problem && report));
  show(document.getElementById("report"), report && [
    drawBanners(report),
    html("div", { id: "panels" }, drawTargets(report), drawCharts(report),
      html("div", { id: "side" }, drawJobs(report), drawSpend(report), drawDecisions(report), drawBudgets(report))),
  ]);
}

async function refresh() {
  const url = new URL(location.href);
  url.searchParams.set("format", "json");
  const before = { ...contact };
  try {
    const report = await fetchJSON(url);
    if (!Array.isArray(report?.lineups)) throw new Error("something other than the proxy answered");
    Object.assign(contact, { report: placeSeats(report), at: Date.now(), problem: "" });
    draw();
  } catch (error) {
    // A report that cannot be drawn must not leave an old one looking current.
    Object.assign(contact, before, { problem: error.message });
    draw();
  }
}

async function start() {
  document.addEventListener("click", (event) => {
    const name = event.target.closest("[data-fold]")?.dataset.fold;
    if (name === undefined) return;
    if (!unfolded.delete(name)) unfolded.add(name);
    draw();
  });
  let wake;
  document.addEventListener("visibilitychange", () => wake?.());
  for (;;) {
    await refresh();
    await new Promise((resolve) => setTimeout(wake = resolve, document.hidden ? refreshHiddenEvery : refreshEvery));
  }
}
