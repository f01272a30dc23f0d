// Everything on the page is made here, from elements and text nodes. No string is ever read as HTML.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  return children.filter((child) => child !== false && child !== undefined);
}

/**
 * Replaces what a container shows, and keeps the keyboard's place by the data-key of links and buttons.
 * @param {HTMLElement} container
 * @param {Child[]} children
 */
export function show(container, ...children) {
  const focused = container.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  container.replaceChildren(...present(children));
  if (focused) {
    focusKey(focused);
  }
}

/** @param {string} key */
export function focusKey(key) {
  const found = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (found instanceof HTMLElement) {
    found.focus({ preventScroll: true });
  }
}

/**
 * @param {string} path
 * @param {Child[]} children
 */
export function link(path, ...children) {
  return el("a", { href: "#/" + path, "data-key": path }, ...children);
}

/**
 * @param {string} label
 * @param {string} key
 * @param {() => void} press
 */
export function button(label, key, press) {
  const element = el("button", { type: "button", "data-key": key }, label);
  element.addEventListener("click", press);
  return element;
}

/**
 * A list with a heading, or nothing if it has no rows.
 * @param {string} title
 * @param {string} kind
 * @param {Child[][]} rows
 */
export function section(title, kind, rows) {
  return rows.length > 0 && el("section", {}, title !== "" && el("h2", {}, title), el("ul", { class: "card " + kind }, ...rows.map((cells) => el("li", {}, ...cells))));
}

/**
 * A message, with the commands that it quotes set apart.
 * @param {string} message
 */
export function prose(message) {
  return el("span", {}, ...message.split("`").map((part, i) => (i % 2 === 1 ? el("code", {}, part) : part)));
}

/** @param {string} text */
export function quiet(text) {
  return el("span", { class: "quiet" }, text);
}

/** @param {string} time */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) {
    return "just now";
  }
  return (minutes < 120 ? `${minutes} min` : minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} days`) + " ago";
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function count(n, noun) {
  return `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
}

/** @param {{state: string, troubled: boolean}} host */
export function stateClass(host) {
  return host.state + (host.troubled ? " troubled" : "");
}

/**
 * @param {{state: string, troubled: boolean}} host
 * @param {string} text
 */
export function stateMark(host, text = host.state) {
  return el("span", { class: "state" }, el("span", { class: "cell " + stateClass(host), "aria-hidden": "true" }), text);
}
