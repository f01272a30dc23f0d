// The calls to the dashboard's server, and the types of its answers.

/**
 * @typedef {{name: string, group: string, state: string, troubled: boolean, verdict: string, address: string, hostname: string, sidecar: string}} Row
 * @typedef {{hosts: number, troubled: number, states: Record<string, number>, sidecars: Record<string, number>, agents: Record<string, number>}} Tally
 * @typedef {Tally & {name: string, cells: {name: string, state: string, troubled: boolean}[]}} Group
 * @typedef {{name: string, kind: string, version: string, paused: boolean, phase?: string, message?: string, hosts: number, updated: number}} Rollout
 * @typedef {{time: string, reason: string, message: string, group?: string}} FleetEvent
 * @typedef {Tally & {namespace: string, gaps: string, worst: Row[], groups: Group[], allGroups: number,
 *   rollouts: Rollout[], brakes: FleetEvent[], refused: FleetEvent[]}} Overview
 * @typedef {{name: string, state: string, message?: string, fix?: string}} Check
 * @typedef {{namespace: string, name: string, group: string, state: string, troubled: boolean, verdict: string, healthy: boolean, cordonQueued: boolean,
 *   identity: string, token: string, serviceAccount: string, address: string, lastAddress: string, hostname: string, locality: string, connectedTo: string,
 *   workload: string, hostPorts: Record<string, number>, task?: {id: string, cluster: string, role: string},
 *   agentVersion: string, sidecarVersion: string, revision: string, enrolled: string, lastSeen?: string,
 *   ownLabels: string[], warnings: string[], events: FleetEvent[], chain: Check[]}} Host
 * @typedef {{message: string, line?: string}} Outcome
 */

/** Moves the secret out of the address bar, into storage that only this tab and this port can read. */
export function keepSecret() {
  const given = /^#secret=(\w+)$/.exec(location.hash);
  if (given?.[1]) {
    sessionStorage.setItem("secret", given[1]);
    history.replaceState(null, "", "#/");
  }
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
export async function call(path, options) {
  const response = await fetch("api/" + path, { ...options, headers: { Authorization: "Bearer " + sessionStorage.getItem("secret") } }).catch(() => {
    throw new Error("the dashboard's command has ended; run it again");
  });
  if (!response.ok) {
    throw new Error((await response.text()).trim());
  }
  return response;
}

/**
 * @param {string} path
 * @param {string} reason
 * @returns {Promise<Outcome>}
 */
export async function post(path, reason) {
  return (await call(path, { method: "POST", body: JSON.stringify({ reason }) })).json();
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {string} text */
function showProblem(text) {
  const problem = /** @type {HTMLElement} */ (document.getElementById("problem"));
  problem.hidden = text === "";
  if (problem.textContent !== text) {
    problem.textContent = text;
  }
}

/**
 * Calls draw with each new answer, until the signal ends it. While the server fails, the page says that it is out of date.
 * @template T
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(answer: T) => void} draw
 */
export async function follow(path, signal, draw) {
  let shown = "";
  let drawn = 0;
  do {
    try {
      const text = await (await call(path, { signal })).text();
      showProblem("");
      // Times are shown as ages, which change by themselves.
      if (text !== shown || Date.now() - drawn > 30_000) {
        [shown, drawn] = [text, Date.now()];
        draw(JSON.parse(text));
      }
    } catch (error) {
      if (!signal.aborted) {
        showProblem("This page is not up to date: " + messageOf(error));
      }
    }
    await new Promise((resume) => setTimeout(resume, document.hidden ? 10_000 : 1500));
  } while (!signal.aborted);
}
