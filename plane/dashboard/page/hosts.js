import { follow } from "./api.js";
import { count, el, link, prose, quiet, section, show, stateMark } from "./dom.js";

export const states = ["serving", "withdrawn", "disconnected", "cordoned", "evicted", "absent"];

/**
 * @param {string} title
 * @param {import("./api.js").Row[]} rows
 */
export function hostList(title, rows) {
  return section(title, "hosts", rows.map((row) => [stateMark(row), link("host/" + row.name, row.name), quiet(row.address), prose(row.verdict)]));
}

/**
 * The page of the hosts that match a search.
 * @param {HTMLElement} page
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function showHosts(page, query, signal) {
  const filters = ["", "troubled", ...states].map((state) => {
    const other = new URLSearchParams(query);
    other.set("state", state);
    const choice = link("hosts?" + other, state === "troubled" ? "in trouble" : state || "all");
    if (state === (query.get("state") ?? "")) {
      choice.setAttribute("aria-current", "true");
    }
    return choice;
  });
  document.title = "Hosts";
  follow("hosts?" + query, signal, (/** @type {{total: number, rows: import("./api.js").Row[]}} */ found) => {
    const scope = (query.has("group") ? " of " + query.get("group") : "") + (query.get("q") ? ` with “${query.get("q")}”` : "");
    show(page, el("h1", {}, count(found.total, "host") + scope), el("nav", { class: "bar legend", "aria-label": "State" }, ...filters),
      el("p", { class: "quiet" }, found.total === 0 ? "No host matches." : found.total > found.rows.length ? `The worst ${found.rows.length} are shown. Search to narrow the list.` : "The worst come first."),
      hostList("", found.rows));
  });
}
