// Builds elements, and brings the page up to date in place. Strings only ever become text nodes.

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number>} Attributes
 */

/** @param {Child[]} children */
function nodesOf(children) {
  return children.flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
}

/**
 * @param {Element} element
 * @param {string | Attributes} attributes A string is the class.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (value !== "") element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/** @type {(tag: string, attributes?: string | Attributes, ...children: Child[]) => Element} */
export const html = (tag, attributes = "", ...children) => fill(document.createElement(tag), attributes, children);

/** @type {typeof html} */
export const svg = (tag, attributes = "", ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Gives `parent` these children. It changes only what differs, so that selection, focus and scrolling survive.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const present = [...parent.childNodes];
  const wanted = nodesOf(children);
  wanted.forEach((node, index) => (present[index] ? patchNode(present[index], node) : parent.append(node)));
  for (const surplus of present.slice(wanted.length)) surplus.remove();
}

/**
 * @param {ChildNode} present
 * @param {Node} wanted
 */
function patchNode(present, wanted) {
  if (present.isEqualNode(wanted)) return;
  if (present.nodeName !== wanted.nodeName) {
    present.replaceWith(wanted);
  } else if (present instanceof Element && wanted instanceof Element) {
    for (const name of present.getAttributeNames()) if (!wanted.hasAttribute(name)) present.removeAttribute(name);
    for (const { name, value } of wanted.attributes) present.setAttribute(name, value);
    patch(present, ...wanted.childNodes);
  } else {
    present.textContent = wanted.textContent;
  }
}

/** @typedef {"good" | "warn" | "bad" | "info" | "silent"} Tone */

/** Each tone has a shape of its own, on a 16 px grid, for those who cannot tell the colours apart. */
export const TONE_SHAPES = {
  good: { outline: "M8 .5a7.5 7.5 0 1 0 0 15a7.5 7.5 0 0 0 0-15z", mark: "M4.8 8.2l2.2 2.2l4.2-4.6" },
  warn: { outline: "M7.1 1.3q.9-1.3 1.8 0l6.8 12.2q.7 1.5-1 1.5H1.3q-1.7 0-1-1.5z", mark: "M8 5.6v3.6M8 12.2v.1" },
  bad: { outline: "M4.9 .5h6.2l4.4 4.4v6.2l-4.4 4.4H4.9L.5 11.1V4.9z", mark: "M8 4.4v4.2M8 11.5v.1" },
  info: { outline: "M4 1h8q3 0 3 3v8q0 3-3 3H4q-3 0-3-3V4q0-3 3-3z", mark: "M8 4.6v.1M8 7.5v4" },
  silent: { outline: "M8 0l8 8l-8 8l-8-8z", mark: "M6 6l4 4M10 6l-4 4" },
};

/** @param {Tone} tone */
export function icon(tone) {
  const { outline, mark } = TONE_SHAPES[tone];
  return svg(
    "svg",
    { class: `icon ${tone}`, viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { class: "outline", d: outline }),
    svg("path", { class: "mark", d: mark }),
  );
}

/** @type {(tone: Tone, label: string) => Element} */
export const badge = (tone, label) => html("span", `badge ${tone}`, icon(tone), label);

/**
 * A bar that repeats a figure beside it.
 * @param {number} part
 * @param {number} whole
 */
export function meter(part, whole) {
  const percent = whole > 0 ? Math.min(100, (100 * part) / whole) : 0;
  const bar = svg("rect", { width: `${percent.toFixed(1)}%`, height: "100%" });
  return svg("svg", { class: "meter", "aria-hidden": "true" }, bar);
}

/**
 * One entry of a `dl`.
 * @param {string} label
 * @param {string} value
 * @param {Child} [note]
 */
export function stat(label, value, note) {
  return html("div", "", html("dt", "", label), html("dd", "value", value), note && html("dd", "note", note));
}
