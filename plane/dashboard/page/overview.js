import { follow } from "./api.js";
import { actionButton } from "./confirm.js";
import { ago, count, el, link, prose, quiet, section, show, stateClass, stateMark } from "./dom.js";
import { hostList, states } from "./hosts.js";

/** @typedef {import("./api.js").Overview} Overview */

/**
 * The first page: is the fleet well, and if not, which host and why?
 * @param {HTMLElement} page
 * @param {AbortSignal} signal
 */
export function showOverview(page, signal) {
  follow("overview", signal, (/** @type {Overview} */ fleet) => {
    const [mood, headline] = verdict(fleet);
    document.title = headline;
    show(page,
      el("section", { class: "card verdict " + mood }, el("h1", {}, headline), el("p", { class: "quiet" }, summary(fleet)), legend(fleet)),
      fleet.gaps !== "" && section("What could not be read", "notes", [[prose(fleet.gaps)]]),
      eventList("Brakes", fleet.brakes),
      hostList("Hosts in trouble", fleet.worst),
      fleet.troubled > fleet.worst.length && el("p", {}, link("hosts?state=troubled", `See all ${fleet.troubled.toLocaleString("en")}`)),
      section("Rollouts", "rollouts", fleet.rollouts.map(rolloutRow)),
      fleet.groups.length > 0 && el("section", {}, el("h2", {}, "Groups"), el("div", { class: "groups" }, ...fleet.groups.map(groupCard))),
      fleet.allGroups > fleet.groups.length && el("p", { class: "quiet" }, `${count(fleet.allGroups - fleet.groups.length, "more group")} not shown. Search by a group's name.`),
      eventList("Refused joins", fleet.refused));
  });
}

/**
 * @param {Overview} fleet
 * @returns {[string, string]}
 */
function verdict(fleet) {
  const stuck = fleet.rollouts.filter((rollout) => rollout.phase === "Halted" || rollout.phase === "Blocked").length;
  const problems = [
    fleet.troubled > 0 && `${fleet.troubled.toLocaleString("en")} of ${count(fleet.hosts, "host")} in trouble`,
    stuck > 0 && `${count(stuck, "rollout")} stopped`,
    fleet.brakes.length > 0 && `${count(fleet.brakes.length, "brake")} applied`,
  ].filter(Boolean);
  if (problems.length > 0) {
    return ["troubled", problems.join(", ")];
  }
  if (fleet.hosts === 0) {
    return ["empty", "No host has joined yet"];
  }
  const serving = fleet.states.serving ?? 0;
  if (serving === fleet.hosts) {
    return ["serving", serving === 1 ? "The one host is serving" : `All ${count(serving, "host")} are serving`];
  }
  return [serving > 0 ? "serving" : "withdrawn", `${serving.toLocaleString("en")} of ${count(fleet.hosts, "host")} serving, and none in trouble`];
}

/** @param {Overview} fleet */
function summary(fleet) {
  const scope = fleet.namespace === "" ? "All namespaces" : "Namespace " + fleet.namespace;
  if (fleet.allGroups === 0) {
    return scope + ". There is no WorkloadGroup here. Create one, or start the dashboard with -n or -A.";
  }
  return fleet.hosts === 0 ? scope + ". Make a join line for a group, and paste it on a VM." : [scope, versions(fleet)].filter(Boolean).join(" · ");
}

/** @param {import("./api.js").Tally} tally */
function versions(tally) {
  const list = (/** @type {Record<string, number>} */ counts) => Object.entries(counts).map(([version, n], _, all) => (all.length > 1 ? `${version} (${n})` : version)).join(", ");
  return list(tally.agents) && `sidecar ${list(tally.sidecars)} · agent ${list(tally.agents)}`;
}

/** @param {Overview} fleet */
function legend(fleet) {
  return fleet.hosts > 0 && el("div", { class: "bar legend" },
    fleet.troubled > 0 && link("hosts?state=troubled&", stateMark({ state: "", troubled: true }, fleet.troubled.toLocaleString("en") + " in trouble")),
    ...states.filter((state) => fleet.states[state]).map((state) => link("hosts?state=" + state, stateMark({ state, troubled: false }, `${fleet.states[state]?.toLocaleString("en")} ${state}`))));
}

/** @param {import("./api.js").Group} group */
function groupCard(group) {
  // The keyboard reaches hosts by the group's list, and not by hundreds of stops here.
  const cells = group.cells.map((cell) => el("a", { class: "cell " + stateClass(cell), href: "#/host/" + cell.name, title: `${cell.name}: ${cell.state}`, tabindex: "-1" }));
  const join = actionButton({
    label: "Make a join line", path: `groups/${group.name}/join`, question: `Let a new host join ${group.name}?`,
    effect: "This makes a token that enrolls one host within an hour. Whoever has the line gets the group's identity.",
  });
  return el("article", { class: "card" },
    el("div", { class: "bar spread" }, el("h3", {}, link("hosts?" + new URLSearchParams({ group: group.name }), group.name)), join),
    el("div", { class: "cells", "aria-hidden": "true" }, ...cells, group.hosts > cells.length && quiet(`+${(group.hosts - cells.length).toLocaleString("en")}`)),
    el("p", {}, states.filter((state) => group.states[state]).map((state) => `${group.states[state]?.toLocaleString("en")} ${state}`).join(", ") || "No hosts"),
    el("p", { class: "quiet" }, versions(group)));
}

/** @param {import("./api.js").Rollout} rollout */
function rolloutRow(rollout) {
  const phase = rollout.phase ?? "Progressing";
  const steer = (/** @type {string} */ label, /** @type {string} */ effect) =>
    actionButton({ label, path: `rollouts/${rollout.name}/${label.toLowerCase()}?kind=${rollout.kind}`, question: `${label} ${rollout.name}?`, effect });
  return [
    el("span", { class: "word " + phase }, phase),
    el("div", {}, rollout.name, " ", quiet("to " + rollout.version)),
    el("div", { class: phase }, el("progress", { max: String(Math.max(rollout.hosts, 1)), value: String(rollout.updated), "aria-label": "Hosts updated" }),
      el("p", {}, `${rollout.updated} of ${count(rollout.hosts, "host")} updated. `, phase !== "Complete" && prose(rollout.message ?? ""))),
    el("div", { class: "bar" },
      rollout.paused || phase === "Halted" ? steer("Resume", "Hosts go on to the new version, and any that undid it try again.") :
        phase !== "Complete" && steer("Pause", "No more hosts start to switch. Those that have begun finish."),
      steer("Undo", "Hosts return to the version before, each in its turn.")),
  ];
}

/**
 * @param {string} title
 * @param {import("./api.js").FleetEvent[]} events
 */
export function eventList(title, events) {
  return section(title, "events", events.map((event) => [quiet(ago(event.time)), el("span", {}, event.group ?? event.reason), prose(event.message)]));
}
