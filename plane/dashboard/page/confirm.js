import { messageOf, post } from "./api.js";
import { button, el, focusKey, prose, show } from "./dom.js";

/** @typedef {{label: string, path: string, question: string, effect: string, asksReason?: boolean}} Action */

/**
 * A button that does something only after a confirmation.
 * @param {Action} action
 */
export function actionButton(action) {
  return button(action.label, action.path, () => confirm(action));
}

/** @param {Action} action */
function confirm(action) {
  // Each action has a dialog of its own, since its close event and its outcome can both arrive after the next one has opened.
  const dialog = el("dialog", { "aria-labelledby": "dialog-title" });
  const title = el("h2", { id: "dialog-title" }, action.question);
  const reason = el("input", { maxlength: "256", autocomplete: "off" });
  const failure = el("p", { class: "broken", role: "alert" });
  const cancel = button("Cancel", "cancel", () => dialog.close());
  const proceed = el("button", { class: "main", "data-key": "proceed" }, action.label);
  const form = el("form", {}, title, el("p", {}, action.effect), action.asksReason === true && el("label", {}, "Reason, for the audit log", reason),
    failure, el("div", { class: "bar" }, cancel, proceed));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    proceed.disabled = true;
    try {
      showOutcome(dialog, action, await post(action.path, reason.value));
    } catch (error) {
      show(failure, prose("Nothing was done: " + messageOf(error)));
      proceed.disabled = false;
      cancel.focus();
    }
  });
  show(dialog, form);
  dialog.addEventListener("close", () => {
    dialog.remove();
    // If the button has been drawn anew since, the browser cannot give the focus back by itself.
    if (document.activeElement === document.body) {
      focusKey(action.path);
    }
  });
  document.body.append(dialog);
  dialog.showModal();
  // A held or doubled Enter must not confirm.
  cancel.focus();
}

/**
 * @param {HTMLDialogElement} dialog
 * @param {Action} action
 * @param {import("./api.js").Outcome} outcome
 */
function showOutcome(dialog, action, outcome) {
  const close = button("Close", "close", () => dialog.close());
  const line = outcome.line;
  const copy = line !== undefined && button("Copy", "copy", async () => {
    await navigator.clipboard.writeText(line);
    show(/** @type {HTMLElement} */ (copy), "Copied");
  });
  show(dialog, el("h2", { id: "dialog-title" }, action.label + ": done"), el("p", { role: "status" }, prose(outcome.message)),
    line !== undefined && el("textarea", { readonly: "", rows: "9", "aria-label": "The line to paste" }, line), el("div", { class: "bar" }, copy, close));
  close.focus();
}
