import { keepSecret } from "./api.js";
import { showHost } from "./host.js";
import { showHosts } from "./hosts.js";
import { showOverview } from "./overview.js";

const page = /** @type {HTMLElement} */ (document.getElementById("page"));
const search = /** @type {HTMLInputElement} */ (document.getElementById("query"));
let shown = new AbortController();

/** Shows the page that the address names, and ends the calls of the one before. */
function route() {
  keepSecret();
  shown.abort();
  shown = new AbortController();
  const [path = "", text = ""] = location.hash.slice(2).split("?");
  const query = new URLSearchParams(text);
  // Another site can choose this part of the address, so only a host's name gets into a call.
  const host = /^host\/([a-z0-9][a-z0-9-]*\/[a-z0-9][a-z0-9.-]*)$/.exec(path)?.[1];
  if (host !== undefined) {
    showHost(page, host, shown.signal);
  } else if (path === "hosts") {
    showHosts(page, query, shown.signal);
  } else {
    showOverview(page, shown.signal);
  }
  if (document.activeElement !== search) {
    search.value = query.get("q") ?? "";
    page.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

search.addEventListener("input", () => {
  const address = "#/hosts?" + new URLSearchParams({ q: search.value });
  // One search is one step back, however many keys it took.
  if (location.hash.startsWith("#/hosts?q=")) {
    location.replace(address);
  } else {
    location.assign(address);
  }
});
document.getElementById("search")?.addEventListener("submit", (event) => {
  event.preventDefault();
  page.querySelector(".hosts")?.querySelector("a")?.focus();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !(event.target instanceof HTMLInputElement) && !document.querySelector("dialog[open]")) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});
addEventListener("hashchange", route);
route();
