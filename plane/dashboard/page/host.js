import { call, follow, messageOf } from "./api.js";
import { actionButton } from "./confirm.js";
import { ago, button, el, link, prose, quiet, section, show, stateClass, stateMark } from "./dom.js";
import { eventList } from "./overview.js";

/** @typedef {import("./api.js").Host} Host */

const maxLogLength = 200_000;

/**
 * The page of one host.
 * @param {HTMLElement} page
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function showHost(page, name, signal) {
  const [top, checks, facts, events] = [el("div", {}), el("div", {}), el("div", {}), el("div", {})];
  const log = logPanel(name, signal);
  let checked = "";
  document.title = name;
  show(page, top, el("div", { class: "columns" }, checks, facts), events, log.panel);
  follow("hosts/" + name, signal, (/** @type {Host} */ host) => {
    show(top, headline(host, name), section("Warnings", "notes", host.warnings.map((warning) => [prose(warning)])));
    show(facts, factList(host));
    show(events, eventList("Events", host.events.slice(-20).reverse()));
    // Each question to the host is a line in the audit log, so it is asked only when something has changed.
    const state = host.verdict + host.connectedTo;
    if (state !== checked) {
      checked = state;
      showChecks(checks, host, name, signal, () => checked === state);
      log.ensure();
    }
  });
}

/**
 * @param {Host} host
 * @param {string} name
 */
function headline(host, name) {
  const act = (/** @type {string} */ label, /** @type {string} */ effect) =>
    actionButton({ label, path: `hosts/${name}/${label.toLowerCase()}`, question: `${label} ${name}?`, effect, asksReason: true });
  return el("section", { class: "card verdict " + stateClass(host) },
    el("div", { class: "bar spread" }, el("h1", {}, name), el("div", { class: "bar" },
      host.state === "cordoned" || host.cordonQueued ? act("Uncordon", "The host gets traffic again once it is healthy.") :
        act("Cordon", "The host gets no more traffic, at once, even if it is the last of its group. Its sidecar keeps running."),
      act("Restart", "The sidecar is replaced in the host's turn. The agent and the application keep running."))),
    el("p", { class: "bar" }, stateMark(host, ""), prose(host.verdict)));
}

/** @param {Host} host */
function factList(host) {
  const group = `${host.namespace}/${host.group}`;
  /** @type {[string, string | Node | undefined][]} */
  const facts = [
    ["Group", link("hosts?" + new URLSearchParams({ group }), group)], ["Address", host.address || host.lastAddress], ["Hostname", host.hostname],
    ["Workload", host.workload], ["Host ports", Object.entries(host.hostPorts).map(([name, port]) => `${name}=${port}`).join(" ")],
    ["Locality", host.locality], ["Labels", host.ownLabels.join(" ")], ["Service account", host.serviceAccount], ["Identity", `${host.identity} ${host.token}`],
    ["ECS task", host.task?.id], ["ECS cluster", host.task?.cluster], ["Task role", host.task?.role],
    ["Enrolled", ago(host.enrolled)], ["Last seen", host.lastSeen && ago(host.lastSeen)], ["Link to", host.connectedTo],
    ["Agent", host.agentVersion], ["Sidecar", host.sidecarVersion], ["Revision", host.revision],
  ];
  return section("Facts", "facts", facts.filter(([, value]) => value).map(([label, value]) => [quiet(label), el("span", {}, value)]));
}

/**
 * Shows the host's own checks, or else what the cluster knows of them.
 * @param {HTMLElement} container
 * @param {Host} host
 * @param {string} name
 * @param {AbortSignal} signal
 * @param {() => boolean} isCurrent
 */
async function showChecks(container, host, name, signal, isCurrent) {
  const list = (/** @type {import("./api.js").Check[]} */ steps) => section("Checks", "checks", steps.map((step) => [
    el("span", { class: "word " + step.state }, step.state), el("span", {}, step.name),
    el("div", {}, prose(step.message ?? ""), step.fix !== undefined && el("p", {}, el("strong", {}, "Fix: "), prose(step.fix))),
  ]));
  if (!container.hasChildNodes()) {
    show(container, list(host.chain), el("p", { class: "quiet" }, "Asking the host for its own checks…"));
  }
  try {
    /** @type {{checks: import("./api.js").Check[]}} */
    const report = await (await call(`hosts/${name}/checks`, { signal })).json();
    if (isCurrent()) {
      show(container, list(report.checks.slice(0, 40).filter((step) => step.state !== "skipped")));
    }
  } catch (error) {
    if (isCurrent()) {
      show(container, list(host.chain), el("p", { class: "quiet" }, prose("This is what the cluster knows. The host could not be asked: " + messageOf(error))));
    }
  }
}

/**
 * The live log. ensure follows it again if it has ended.
 * @param {string} name
 * @param {AbortSignal} signal
 */
function logPanel(name, signal) {
  const text = el("pre", { class: "card", tabindex: "0", role: "log", "aria-live": "off", "aria-label": "Log" });
  let source = "agent";
  /** @type {AbortController | undefined} */
  let following;
  const choices = ["Agent", "Sidecar"].map((label) => button(label, "log of " + label, () => start(label.toLowerCase())));
  const start = async (/** @type {string} */ chosen) => {
    following?.abort();
    const own = (following = new AbortController());
    source = chosen;
    choices.forEach((choice) => choice.setAttribute("aria-pressed", String(choice.textContent?.toLowerCase() === chosen)));
    await readLog(text, `hosts/${name}/logs?of=${chosen}`, AbortSignal.any([signal, own.signal]));
    if (following === own) {
      following = undefined;
    }
  };
  return { panel: el("section", {}, el("h2", {}, "Live log"), el("div", { class: "bar" }, ...choices), text), ensure: () => following ?? start(source) };
}

/**
 * @param {HTMLElement} text
 * @param {string} path
 * @param {AbortSignal} signal
 */
async function readLog(text, path, signal) {
  let log = "";
  const add = (/** @type {string} */ more) => {
    const atEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 8;
    text.textContent = log = (log + more).slice(-maxLogLength);
    if (atEnd) {
      text.scrollTop = text.scrollHeight;
    }
  };
  add("");
  try {
    const pieces = (await call(path, { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let piece = await pieces?.read(); piece?.value !== undefined && !signal.aborted; piece = await pieces?.read()) {
      add(piece.value);
    }
  } catch (error) {
    if (!signal.aborted) {
      add("The log cannot be followed: " + messageOf(error));
    }
  }
}
