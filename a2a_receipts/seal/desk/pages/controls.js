// Buttons that do something, and the question that comes before a step with no way back.

import { isOutage } from "./api.js";
import { el, withAttributes } from "./dom.js";
import { main, refresh, showResult } from "./screen.js";

const problem = document.querySelector("#problem");

/** One button works at a time. None is disabled meanwhile, since a disabled button loses the focus. */
export function button(spec, label, act, complaints = problem) {
  const node = el(spec, label);
  node.addEventListener("click", async () => {
    if (document.body.classList.contains("busy")) return;
    document.body.classList.add("busy");
    complaints.textContent = "";
    try {
      await act();
    } catch (error) {
      complaints.textContent = isOutage(error) ? `${error.message} That step is not confirmed until this page shows it.` : error.message;
      refresh();
    } finally {
      document.body.classList.remove("busy");
      if (document.activeElement === document.body) main.focus({ preventScroll: true });
    }
  });
  return node;
}

/** Opens a dialog. The focus starts in its field, or else on Cancel, so a stray Enter confirms nothing. */
export function confirmFirst({ question, body, label, act }) {
  const complaints = withAttributes(el("p.note.bad"), { role: "alert" });
  const cancel = el("button", "Cancel");
  const confirmed = async () => {
    await act();
    dialog.close();
    await showResult();
  };
  const dialog = el(
    "dialog",
    withAttributes(el("h2", question), { id: "question" }),
    withAttributes(el("div", body), { id: "consequence" }),
    complaints,
    el("div.buttons", cancel, button("button.danger.solid", label, confirmed, complaints)),
  );
  withAttributes(dialog, { "aria-labelledby": "question", "aria-describedby": "consequence" });
  cancel.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}
