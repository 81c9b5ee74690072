// The demo's buttons. The real page does not have this file.

const buttons = html("section", { id: "buttons" });
document.getElementById("verdict").before(buttons);

/** The regions as last seen, why and when the last press failed, and the number of the latest call. */
const board = { view: null, problem: "", failedAt: 0, calls: 0 };
/** A failed press is shown for so many milliseconds. The page itself reports lost contact. */
const problemLasts = 5e3;

function drawButtons() {
  const { paused, regions, conditions } = board.view;
  const drawRegion = (region) => html("div", { role: "group", "aria-label": region.name }, html("b", {}, region.name),
    conditions.map(({ name, effect }) => html("button", {
      "data-press": `regions/${region.name}/${name}`, "aria-pressed": String(name === region.condition), title: `${region.name} ${effect}`,
    }, name)));
  show(buttons,
    html("p", {}, html("b", {}, "Demo. "),
      paused ? "The scripted outages are paused. " : "A script stalls the local region for 10s in every 30s. Press a button to take over.",
      paused && html("button", { "data-press": "script" }, "Mend all and resume"),
      board.problem && html("span", { role: "alert" }, ` That failed: ${board.problem}.`)),
    regions.map(drawRegion));
}

async function callBoard(path, method) {
  const call = ++board.calls;
  try {
    const view = await fetchJSON(new URL(`/demo/${path}`, location.href), method);
    if (call === board.calls || !board.view) board.view = view;
    if (method === "POST") board.problem = "";
  } catch (error) {
    if (method === "POST") Object.assign(board, { problem: error.message, failedAt: Date.now() });
  }
  if (Date.now() - board.failedAt > problemLasts) board.problem = "";
  if (board.view) drawButtons();
}

buttons.addEventListener("click", (event) => {
  const path = event.target.dataset.press;
  if (path) callBoard(path, "POST");
});

async function watchBoard() {
  await callBoard("regions", "GET");
  setTimeout(watchBoard, refreshEvery);
}
watchBoard();
