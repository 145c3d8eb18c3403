// The list of a tenant's approvers.

import { badge, el } from "./dom.js";
import { listPage } from "./list.js";
import { revokeApproverButton } from "./revoking.js";
import { nameOf } from "./summary.js";
import { when } from "./words.js";

const STATES = {
  active: ["good", "Active"],
  invited: ["info", "Invited"],
  enrolling: ["info", "No passkey yet"],
  lapsed: ["warn", "Must sign in again, or has left the group"],
  revoked: ["bad", "Revoked"],
};

const revoked = ({ by, at }) => el("p.soft", "Revoked by ", by ? nameOf(by) : "the desk's operator", at && ` on ${when(at)}`);

const approverRow = (me, person) =>
  el(
    "div.card.person",
    el(
      "div",
      el("div.line", el("h2", nameOf(person.label)), person.reference === me.reference && badge("plain", "You"), badge(...STATES[person.state])),
      el("p.soft", `Authority ${person.authority} · `, person.sign_on && "Signs in with the organisation · ", el("code", person.reference)),
      person.revocation && revoked(person.revocation),
    ),
    person.state !== "revoked" && person.authority <= me.authority && revokeApproverButton(person),
  );

export const approversPage = (me) =>
  listPage({
    name: "approvers",
    title: "Approvers",
    intro: "Who can decide here. An action asks for a level of authority, and anyone at or above it can approve.",
    empty: ["There are no approvers.", "The desk's operator invites them."],
    row: (person) => approverRow(me, person),
    key: (person) => person.reference,
  });
