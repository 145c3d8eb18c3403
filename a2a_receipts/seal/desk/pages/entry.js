// The ways in: an invitation, a passkey, and the organisation's sign-on.

import { api } from "./api.js";
import { button } from "./controls.js";
import { el, facts, note, text } from "./dom.js";
import { withPasskey } from "./passkeys.js";
import { redraw } from "./screen.js";

const welcome = (title, ...children) => ({ title, nodes: el("div.welcome", el("h1", title), children) });

function goTo(address) {
  history.replaceState(null, "", address);
  return redraw();
}

export async function signInPage(reason, returnTo = location.pathname + location.search) {
  const { sign_on } = await api("sign-in/ways").catch(() => ({}));
  const signOn = async () => location.assign((await api("sign-on/start", { return_to: returnTo })).url);
  const signIn = () => withPasskey("sign-in").then(() => goTo(returnTo));
  return welcome(
    "Sign in",
    reason !== "Sign in first." && note("warn", reason),
    el("p", "Agents wait here for a person to approve or refuse what they are asked to do."),
    el(
      "div.buttons",
      sign_on && button("button.primary", "Sign in with your organisation", signOn),
      button(sign_on ? "button" : "button.primary", "Sign in with a passkey", signIn),
    ),
    el("p.soft", sign_on ? "Use a passkey here only if you were sent an invitation." : "If you have no passkey, ask the desk's operator for an invitation."),
  );
}

async function passkeyPage(title, body, returnTo) {
  const { person } = await api("enrol/options", body);
  return welcome(
    title,
    facts([["For", person.label.length && text(person.label)], ["Tenant", text(person.tenant)], ["Authority", `${person.authority}`]]),
    el("p", "You will confirm each decision with a passkey: your fingerprint, face, PIN or security key. Create one that only you can unlock."),
    el("div.buttons", button("button.primary", "Create a passkey", () => withPasskey("enrol", body).then(() => goTo(returnTo)))),
  );
}

export const enrolPage = () =>
  passkeyPage("You are invited to approve actions", { invitation: location.hash.slice(1) }, "/").catch((error) => {
    if (error.code !== "BAD_INVITATION") throw error;
    return welcome("This invitation cannot be used", el("p", error.message), el("div.buttons", button("button.primary", "Go to sign-in", () => goTo("/"))));
  });

/** Where the provider sends the browser back. Its answer works once, and is kept out of the history. */
export async function signOnPage() {
  const query = location.search;
  history.replaceState(null, "", "/");
  try {
    const { return_to, needs_passkey } = await api("sign-on/finish", { query });
    if (needs_passkey) return await passkeyPage("Create your passkey", {}, return_to);
    location.replace(return_to);
    return welcome("Signing you in");
  } catch (error) {
    return signInPage(error.message, "/");
  }
}
