// Builds elements and brings the page up to date. Data only ever becomes text or an attribute's value.

/** Spells out control and direction characters, which could hide or reorder their neighbours. */
function printable(value) {
  return String(value).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => "\\u" + c.codePointAt(0).toString(16).padStart(4, "0"));
}

const isPresent = (value) => value !== undefined && value !== null && value !== false && value !== "";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) element.setAttribute(name, printable(value));
  }
  for (const child of children.flat(Infinity).filter(isPresent)) {
    element.append(child instanceof Node ? child : document.createTextNode(printable(child)));
  }
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Gives a live element these children. The nodes that are there are changed in place, which keeps
 * focus, selection, scrolling and open details. A child whose place can change needs a data-key.
 */
function show(live, ...children) {
  const focused = document.activeElement;
  patchChildren(live, html("div", {}, children));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

/** Names each child by its tag and key and, among equals, its place. */
function byIdentity(parent) {
  const seen = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const name = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return [`${seen.get(name)} ${name}`, node];
  }));
}

function patchChildren(live, fresh) {
  const present = byIdentity(live), wanted = byIdentity(fresh);
  for (const [identity, node] of present) {
    if (!wanted.has(identity)) node.remove();
  }
  let next = live.firstChild;
  for (const [identity, node] of wanted) {
    const kept = present.get(identity);
    if (kept) patch(kept, node);
    if (kept === next) next = next.nextSibling;
    else live.insertBefore(kept ?? node, next);
  }
}

function patch(live, fresh) {
  if (live.isEqualNode(fresh)) return;
  if (live instanceof Text) {
    live.textContent = fresh.textContent;
    return;
  }
  for (const name of live.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) live.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  patchChildren(live, fresh);
}

/** The names of the folds that the reader has opened. */
const unfolded = new Set();
const isUnfolded = (name) => unfolded.has(printable(name));

function foldButton(name, label) {
  const open = isUnfolded(name);
  return html("button", { class: "fold", "data-fold": name, "aria-expanded": String(open) }, open ? "Show fewer" : label);
}

/** Keeps the most interesting items, in their order, unless the named fold is open. */
function fold(name, items, most, interest = () => 0) {
  if (isUnfolded(name)) return items;
  const kept = new Set([...items].sort((a, b) => interest(b) - interest(a)).slice(0, most));
  return items.filter((item) => kept.has(item));
}

const section = (id, title, note, ...children) =>
  html("section", { id, "data-key": id }, html("h2", {}, title, " ", html("small", {}, note)), children);

/** Each level has a shape, as well as a colour. */
const marks = { good: "●", idle: "○", warn: "▲", bad: "✖", lost: "?" };
const mark = (level) => html("span", { class: `mark ${level}`, "aria-hidden": "true" }, marks[level]);
