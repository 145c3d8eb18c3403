// Revoking a Seal or an approver, after a confirmation that names the person and the consequence.

import { api } from "./api.js";
import { button, confirmFirst } from "./controls.js";
import { el, withAttributes } from "./dom.js";
import { withPasskey } from "./passkeys.js";
import { announce } from "./screen.js";
import { nameOf } from "./summary.js";

function revokeButton(kind, name, label, whose, question) {
  const ask = async () => {
    const preview = await api("revoke/preview", { kind, name });
    confirmFirst({
      question: question(preview),
      body: el("ul.points", preview.consequences.map((sentence) => el("li", sentence))),
      label: "Revoke with my passkey",
      act: () => withPasskey("revoke", { kind, name }).then(() => announce("Revoked.")),
    });
  };
  // With its value, one person's button is never kept as another's when the page updates.
  return withAttributes(button("button.danger.small", [label, el("span.unseen", " ", nameOf(whose))], ask), { value: name });
}

export const revokeSealButton = (decision) =>
  revokeButton("seal", decision.seal_id, "Revoke this approval", decision.label, ({ person }) => ["Revoke the approval by ", nameOf(person.label), "?"]);

export const revokeApproverButton = (approver) =>
  revokeButton("approver", approver.reference, "Revoke for good", approver.label, ({ person, self }) =>
    self ? ["Revoke yourself, ", nameOf(person.label), ", for good?"] : ["Revoke ", nameOf(person.label), " for good?"],
  );
