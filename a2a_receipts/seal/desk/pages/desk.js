// Which page stands at which address.

import { actionPage } from "./action.js";
import { alertsPage, concernsPage } from "./alerts.js";
import { api } from "./api.js";
import { approversPage } from "./approvers.js";
import { button } from "./controls.js";
import { el, link, text } from "./dom.js";
import { enrolPage, signInPage, signOnPage } from "./entry.js";
import { historyPage, pendingPage } from "./queues.js";
import { main, redraw, start } from "./screen.js";

const FOR_ANYONE = { enrol: enrolPage, "sign-on": signOnPage };
const FOR_APPROVERS = {
  pending: pendingPage,
  history: historyPage,
  alerts: alertsPage,
  concerns: concernsPage,
  approvers: approversPage,
  actions: actionPage,
};

const failurePage = (error) => ({
  title: "This cannot be shown",
  nodes: el("div.welcome", el("h1", "This cannot be shown"), el("p", error.message), el("p", link("/", "Go to the pending actions"))),
});

function showHeader(me, name) {
  const signOut = button("button.quiet", "Sign out", () => api("sign-out").then(redraw));
  document.querySelector("#who").replaceChildren(...(me ? [el("span", text(me.label), " · ", text(me.tenant)), signOut] : []));
  document.querySelector("nav").hidden = !me;
  for (const each of document.querySelectorAll("nav a")) each.ariaCurrent = each.pathname === `/${name}` ? "page" : null;
}

/** `cause` is the error that ended the page before. The desk says only once why a person was signed out. */
async function pageAtThisAddress(cause) {
  const [, first, id] = location.pathname.split("/");
  const name = first || "pending";
  let me;
  try {
    if (cause?.code === "SIGNED_OUT") throw cause;
    if (name in FOR_ANYONE) return await FOR_ANYONE[name]();
    me = await api("me");
    return { ...(await FOR_APPROVERS[name](me, id)), signedIn: true };
  } catch (error) {
    if (error.code !== "SIGNED_OUT") return { ...failurePage(error), error, signedIn: Boolean(me) };
    me = undefined;
    return signInPage(error.message);
  } finally {
    showHeader(me, name);
  }
}

document.querySelector(".skip").addEventListener("click", (event) => {
  event.preventDefault(); // The fragment may hold an invitation.
  main.focus();
});
addEventListener("hashchange", () => location.pathname === "/enrol" && redraw());
await start(pageAtThisAddress);
if (location.hash === "#receipt") document.querySelector("#receipt")?.scrollIntoView();
