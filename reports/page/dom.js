// Elements are built from nodes and text, never from markup, so that no result can inject any.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value || value === 0) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

const number = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const range = (length, start = 0) => Array.from({ length }, (_, i) => start + i);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const empty = (text) => html("p", { class: "empty" }, text);
const announce = (text) => (byId("announcer").textContent = text);

/** A number in few characters. Non-finite values are stored as text. */
function brief(value, digits = 3) {
  if (typeof value === "string" || value === 0) return String(value);
  const size = Math.abs(value);
  if (size >= 1e5 || size < 1e-3) return value.toExponential(1).replace("+", "");
  return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

/** A table with a column for each backend, which scrolls sideways on a narrow screen. */
function backendTable(id, corner, columns, rows) {
  const heads = columns.map((column) =>
    html("th", { scope: "col" }, column.backend, html("small", {}, column.edition)));
  return html("div", { class: "card scroll", tabindex: 0, role: "region", "aria-label": id },
    html("table", { id, class: "grid", style: `--columns: ${columns.length}` },
      html("thead", {}, html("tr", {}, html("th", { scope: "col" }, corner), heads)),
      html("tbody", {}, rows)));
}

function copyable(what, text) {
  const block = html("pre", { tabindex: 0 }, text);
  const button = html("button", { type: "button", "aria-label": `Copy ${what}`, onclick: copy }, "Copy");
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // Browsers withhold the clipboard from a page served over plain HTTP.
      getSelection().selectAllChildren(block);
      button.textContent = "Selected";
    }
    announce(`${button.textContent} ${what}`);
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }
  return html("div", { class: text.includes("\n") ? "copyable long" : "copyable" }, block, button);
}
