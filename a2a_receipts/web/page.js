// The page's controls. Every change withdraws the verdict at once, and only the newest check may show one.
import { didWebUrl } from "./did.mjs";
import { DIALECTS } from "./events.mjs";
import { itemOfExample, itemsOfFiles, optionsFromFiles, optionsFromKeys } from "./page_check.mjs";
import { fetchDocument, isFetchable } from "./page_fetch.mjs";
import { fileRows, heldFiles, holdFiles, isJudged, pastedFile, releaseFile } from "./page_files.mjs";
import { leadOfAll } from "./page_lead.mjs";
import { recordCard, saveReport, unfoldAll } from "./page_record.mjs";
import { actionButton, banner, element, iconOf, revealed } from "./page_text.mjs";
import { asSentence } from "./page_words.mjs";
import { findingsOfAll } from "./report.mjs";
import { UsageError } from "./trust.mjs";

const TYPING_PAUSE_MS = 150;
const PASTE_FIELDS = {
  evidence: ["Pasted evidence", "evidence"],
  action: ["Pasted action", "action"],
  documents: ["Pasted DID documents", "documents"],
  checkpoints: ["Pasted checkpoints", "checkpoint"],
  request: ["Pasted request", "request"],
};

const byId = (id) => document.getElementById(id);
const examples = [];
// What the person granted for the present evidence only.
const granted = { fetched: new Map(), fetchProblems: new Map(), keyDids: new Set() };
let turn = 0;
let isVerdictInView = true;

const linesIn = (id) =>
  byId(id)
    .value.split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
const saying = (standing, title, ...lines) => ({ lead: banner(standing, title, lines.map((line) => element("p", "lead", line))) });

function withdrawGrants() {
  byId("believe").checked = false;
  for (const each of Object.values(granted)) each.clear();
}

function showJump() {
  const shown = byId("headline").querySelector(".banner:not(.idle)");
  const isTyping = document.activeElement.matches("#form :is(textarea, input, select)");
  byId("jump").hidden = !shown || isVerdictInView || !isTyping;
  if (!shown) return;
  const standing = (byId("jump").className = shown.classList[1]);
  byId("jump").replaceChildren(iconOf(standing), `${shown.firstChild.textContent}. Show the verdict`);
}

function showReport({ notice, lead, findings }) {
  byId("headline").replaceChildren(...[notice, lead].filter(Boolean));
  byId("findings").replaceChildren(...element("div", "", findings).childNodes);
  byId("tools").hidden = !findings;
  showJump();
}

/** A button for a next step. It goes with the verdict that it changes, so the focus moves to the new one. */
function grantOffer(label, warning, grant) {
  const press = async (button) => {
    const asked = turn;
    button.disabled = true;
    byId("report").focus({ preventScroll: true });
    await grant(() => asked === turn);
    if (asked === turn) recheck();
  };
  return element("div", "offer", actionButton("", label, press), element("small", "", warning));
}

function fetchOffer(did) {
  const grant = async (isCurrent) => {
    const [outcomes, outcome] = await fetchDocument(did).then(
      (text) => [granted.fetched, text],
      (error) => [granted.fetchProblems, error.message],
    );
    if (isCurrent()) outcomes.set(did, outcome);
  };
  const advice = "A server must allow other origins, and not redirect. You can download the document and add it here.";
  return [
    grantOffer(["Fetch ", element("code", "", didWebUrl(did))], "That website will see your address. The evidence is not sent.", grant),
    granted.fetchProblems.has(did) && element("p", "notice", `Not fetched: ${granted.fetchProblems.get(did)}. ${advice}`),
  ];
}

function offersFor({ code, did }) {
  const expected = linesIn("issuers");
  if (!did || (expected.length && !expected.includes(did))) return null;
  if (code === "KEY_DID") {
    return grantOffer("Check it with the key in its name", "Anyone can make such a name. It does not tell you who signed.", () => granted.keyDids.add(did));
  }
  if (code === "STALE_DOCUMENT") return element("small", "offer", "Remove the old document from your files when you add the new one.");
  if (code !== "NEEDS_DOCUMENT") return null;
  const choose = actionButton("", "Add its DID document", () => byId("documents-file").click());
  return [element("div", "offer", choose, element("small", "", "This is a small file, often named did.json, that lists the signer's keys.")), isFetchable(did) && fetchOffer(did)];
}

function showFieldsFor(files) {
  const has = (test) => files.some(test);
  byId("action-field").hidden = !has(({ role }) => role === "seal") && !byId("action").value;
  byId("task-field").hidden = !has(({ form }) => ["task", "stream", "list"].includes(form)) && !byId("dialect").value;
  byId("bundle-field").hidden = !has(({ form, role }) => ["bundle", "list"].includes(form) || role === "checkpoint");
}

async function judgeExample({ id, what, expectation, kind, text, action, options }) {
  const files = [await pastedFile(`Example ${id}`, text, kind === "seal" ? "seal" : "evidence")];
  const items = [await itemOfExample(kind, text, action, options)];
  const notice = `This is an example. It is checked as one ${kind}, with its own public test keys and not yours. ${what} Expected: ${expectation}.`;
  return { notice: element("p", "notice", notice), lead: leadOfAll(items), findings: [findingsOfAll(items, () => null), recordCard(files, null)] };
}

/** `mine` is the turn that asked. Once that has passed, the answer is not used. */
async function judge(mine) {
  const example = examples[byId("vector").value];
  const filled = Object.entries(PASTE_FIELDS).filter(([id]) => byId(id).value.trim());
  if (!crypto.subtle) return saying("none", "No verdict in this browser", "It offers no cryptography here. Open the page from disk or HTTPS.");
  if (example) return judgeExample(example);
  const pasted = await Promise.all(filled.map(([id, [name, role]]) => pastedFile(name, byId(id).value, role)));
  await Promise.all(heldFiles.map(({ ready }) => ready));
  if (mine !== turn) return null;
  const files = [...heldFiles, ...pasted];
  showFieldsFor(files);
  const unusable = files.find(({ problem }) => problem);
  if (unusable) throw new UsageError(`Remove the file ${unusable.name} to go on: ${unusable.problem}`);
  const [keys, issuers] = [linesIn("keys"), linesIn("issuers")];
  const options = {
    ...optionsFromFiles(files),
    ...optionsFromKeys(keys, files),
    trustedIssuers: issuers.length ? issuers : undefined,
    dialect: byId("dialect").value || undefined,
    trustBundleDocuments: byId("believe").checked,
    fetchedDocuments: `[${[...granted.fetched.values()]}]`,
    keyDids: [...granted.keyDids],
  };
  const trust = { options, keys, fetched: [...granted.fetched.keys()] };
  const items = await itemsOfFiles(files, options);
  const aids = heldFiles.filter(({ role }) => role === "documents" || role === "request");
  if (items.length) return { lead: leadOfAll(items, aids), findings: [findingsOfAll(items, offersFor), recordCard(files, trust)] };
  if (files.length) {
    const { name, what } = files.at(-1);
    const purpose = what ? `${name} is ${what}, which serves to check evidence.` : "What you pasted serves to check evidence.";
    return saying("idle", "Nothing to check yet", purpose, "Now add the evidence itself: a receipt, a saved answer or an evidence file.");
  }
  return saying(
    "idle",
    "Nothing to check yet",
    "An AI agent can sign its answers. The signed record is called a receipt.",
    "Add the files that you were handed. This page tells you who signed, what they said, and whether anything has been changed since.",
  );
}

/** While someone types, the page does not move. Otherwise the new verdict is brought into view. */
function recheck({ isTyped = false } = {}) {
  const mine = ++turn;
  byId("trust").hidden = byId("files").hidden = Boolean(byId("vector").value);
  byId("headline").ariaBusy = "true";
  showReport(saying("idle", "Checking…"));
  const check = async () => {
    const report = mine === turn && (await judge(mine).catch((error) => saying("none", "No verdict", asSentence(error.message))));
    if (mine !== turn) return;
    byId("headline").ariaBusy = "false";
    showReport(report);
    if (!isTyped && (heldFiles.length || !report.lead.matches(".idle"))) byId("headline").scrollIntoView({ block: "nearest" });
  };
  setTimeout(check, isTyped ? TYPING_PAUSE_MS : 0);
}

function showFiles() {
  const remove = (held, place) => {
    releaseFile(held);
    if (isJudged(held)) withdrawGrants();
    showFiles();
    const buttons = byId("files").querySelectorAll("button");
    (buttons[place] ?? buttons[place - 1] ?? byId("evidence-file")).focus();
    recheck({ isTyped: true });
  };
  byId("files").replaceChildren(...fileRows(remove));
}

function showExample(value) {
  byId("vector").value = value;
  byId("evidence").value = revealed(examples[value]?.text ?? "");
  byId("action").value = revealed(examples[value]?.action ?? "");
  byId("action-field").hidden = examples[value]?.kind !== "seal";
  withdrawGrants();
}

function addFiles(files, chosenAs) {
  if (!files.length) return;
  if (byId("vector").value) showExample("");
  holdFiles(files, chosenAs, (held) => {
    if (isJudged(held)) withdrawGrants();
    if (heldFiles.every(({ role }) => role)) showFiles();
  });
  showFiles();
  recheck();
}

const roleOfField = (id) => (id.startsWith("evidence") ? undefined : PASTE_FIELDS[id.replace(/-file$/, "")]?.[1]);

for (const [label, cases] of Object.entries(JSON.parse(byId("vectors").textContent))) {
  const group = Object.assign(document.createElement("optgroup"), { label });
  group.append(...cases.map((example) => new Option(`${example.id}: ${example.expectation}`, examples.push(example) - 1)));
  byId("vector").append(group);
}
byId("dialect").append(...DIALECTS.map((name) => new Option(name)));

byId("form").addEventListener("input", ({ target, inputType }) => {
  if (target.type === "file") {
    addFiles([...target.files], roleOfField(target.id));
    target.value = ""; // so that the same file can be chosen again after it changes
    return;
  }
  if (target.id === "vector") showExample(target.value);
  if (target.id === "evidence" || target.id === "action") byId("vector").value = "";
  if (target.id === "evidence") withdrawGrants();
  recheck({ isTyped: target.tagName === "TEXTAREA" && inputType !== "insertFromPaste" });
});
byId("form").addEventListener("submit", (event) => event.preventDefault());
byId("form").addEventListener("reset", () => {
  heldFiles.length = 0;
  showExample("");
  showFiles();
  recheck();
});
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  addFiles([...event.dataTransfer.files], roleOfField(event.target.id ?? ""));
});

byId("print").addEventListener("click", () => print());
byId("save").addEventListener("click", saveReport);
addEventListener("beforeprint", () => addEventListener("afterprint", unfoldAll(byId("findings")), { once: true }));
byId("jump").addEventListener("click", () => {
  byId("report").focus({ preventScroll: true });
  byId("report").scrollIntoView();
  showJump();
});
new IntersectionObserver((changes) => {
  isVerdictInView = changes.at(-1).isIntersecting;
  showJump();
}).observe(byId("headline"));
recheck();
