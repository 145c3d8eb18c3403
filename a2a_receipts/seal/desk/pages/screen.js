// Shows one page, keeps it up to date, and says so when it cannot.
//
// A page is {title, nodes, refresh?, signedIn?, error?}. Its nodes are drawn once; only its `refresh` changes them.

import { api, isOutage } from "./api.js";
import { el } from "./dom.js";
import { clock, counted } from "./words.js";

const REFRESH_MS = 4000;
export const main = document.querySelector("main");
const [outage, news, count, decoy] = ["#outage", "#news", "#count", "#decoy"].map((id) => document.querySelector(id));
let build, page, waiting, heardAt;
let latest = Promise.resolve();

/** For those who cannot see what changed. */
export const announce = (words) => (news.textContent = words);

// One step at a time, so that a slow answer never overwrites a newer one.
const inTurn = (step) => (latest = latest.then(step, step));

function setText(node, words) {
  if (node.textContent !== words) node.textContent = words; // or a screen reader would repeat it
}

function showState(error) {
  const since = heardAt && !page.error ? ` This page shows how things stood at ${clock(heardAt)}.` : "";
  setText(outage, error ? `${error.message}${since} It keeps trying.` : "");
  document.body.classList.toggle("stale", Boolean(error));
  setText(count, error ? "?" : waiting > 99 ? "99+" : `${waiting || ""}`);
  document.title = `${error ? "(Not connected) " : waiting ? `(${waiting}) ` : ""}${page.title} · Approval desk`;
  if (!error) heardAt = Date.now() / 1000;
}

async function countWaiting() {
  const [before, counts] = [waiting, page.signedIn ? await api("counts") : {}];
  waiting = counts.pending;
  if (waiting > before) announce(`${counted(waiting, "action is", "actions are")} waiting.`);
  if (counts.decoy && decoy.hidden) announce("A decoy credential was used in the last day. Open Alerts.");
  decoy.hidden = !counts.decoy;
}

async function draw(cause) {
  page = await build(cause);
  const failure = page.error && isOutage(page.error) ? page.error : await countWaiting().catch((error) => error);
  main.replaceChildren(el("div", page.nodes));
  showState(failure);
}

async function update(expected) {
  try {
    if (page.error && isOutage(page.error)) return await draw();
    await countWaiting();
    await page.refresh?.(expected);
    showState();
  } catch (error) {
    if (error.code !== "SIGNED_OUT" && error.code !== "NOT_FOUND") return showState(error);
    document.querySelector("dialog")?.close();
    await draw(error);
  }
}

export const refresh = () => inTurn(() => update(false));
/** After the person's own step, when they expect things to move. */
export const showResult = () => inTurn(() => update(true));
export const redraw = () => inTurn(() => draw()).then(() => main.focus({ preventScroll: true }));

export async function start(buildPage) {
  build = buildPage;
  await inTurn(() => draw());
  for (const event of ["online", "offline", "visibilitychange", "pageshow"]) addEventListener(event, refresh);
  const again = () => setTimeout(() => refresh().finally(again), REFRESH_MS);
  again();
}
