// The page's inputs. Every change withdraws the verdict at once, and only the newest check may show one.
import { MAX_DOCUMENT_BYTES, didWebUrl } from "./did.mjs";
import { DIALECTS } from "./events.mjs";
import { MAX_INPUT_BYTES, Malformed, parseJson, textOf } from "./json.mjs";
import { banner, element, findingsOf, headlineOf, revealed } from "./report.mjs";
import { UsageError } from "./trust.mjs";
import { kindOf, verifyBundle, verifyReceipt, verifySeal, verifyTask } from "./verifier.mjs";

const TYPING_PAUSE_MS = 150;
const FETCH_MS = 10_000;
const MAX_EDITABLE_CHARACTERS = 300_000;
const MAX_FETCH_BUTTONS = 20;
const MAX_URL_CHARACTERS = 500; // a button must show the whole of it

const byId = (id) => document.getElementById(id);
const examples = [];
const loaded = new Map(); // a field's exact text, or the promise of it, until the field is edited
const fetched = new Map(); // DID documents, for the present evidence only
const fetchProblems = new Map();
let turn = 0;

const givenIn = (id) => loaded.get(id) ?? (byId(id).value.trim() ? byId(id).value : undefined);
const linesIn = (id) =>
  byId(id)
    .value.split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

function show(headline, findings = []) {
  byId("headline").replaceChildren(...headline);
  byId("findings").replaceChildren(...findings);
}

function fill(id, text) {
  loaded.set(id, text);
  byId(id).value = text.length > MAX_EDITABLE_CHARACTERS ? "(loaded, and too long to show)" : revealed(text);
}

/** What was granted to one piece of evidence never carries over to the next. */
function leaveEvidence() {
  byId("vector").value = "";
  byId("believe").checked = false;
  fetched.clear();
  fetchProblems.clear();
}

async function auditorsOptions(kind) {
  const [keys, issuers] = [linesIn("keys"), linesIn("issuers")];
  const options = {
    didDocuments: await givenIn("documents"),
    checkpoints: await givenIn("checkpoints"),
    fetchedDocuments: `[${[...fetched.values()]}]`,
  };
  if (issuers.length) options.trustedIssuers = issuers;
  if (kind === "seal") return { ...options, sealKeys: keys };
  for (const line of keys) {
    const [did, ...listedKeys] = line.split(/\s+/);
    if (!listedKeys.length)
      throw new UsageError("a trusted key for receipts stands after its issuer's DID and a space");
    options.trustedKeys ??= Object.create(null);
    (options.trustedKeys[did] ??= []).push(...listedKeys);
  }
  if (kind === "task" && byId("dialect").value) options.dialect = byId("dialect").value;
  return { ...options, trustBundleDocuments: byId("believe").checked };
}

async function fetchDocument(did, url) {
  const quiet = { redirect: "error", credentials: "omit", referrerPolicy: "no-referrer", cache: "no-store" };
  const response = await fetch(url, { ...quiet, signal: AbortSignal.timeout(FETCH_MS) });
  if (response.status !== 200) throw new Error(`the server answered ${response.status}`);
  const [stream, body] = [response.body.getReader(), new Uint8Array(MAX_DOCUMENT_BYTES)];
  let size = 0;
  for (let chunk; (chunk = (await stream.read()).value); size += chunk.length) {
    if (size + chunk.length > body.length) {
      await stream.cancel();
      throw new Error("the document is too large");
    }
    body.set(chunk, size);
  }
  const text = textOf(body.subarray(0, size), MAX_DOCUMENT_BYTES);
  if (parseJson(text, MAX_DOCUMENT_BYTES)?.id !== did) throw new Error("the document is not that DID's");
  return text.replace(/^\ufeff/, "");
}

function fetchOffers(verdict, { trustedIssuers }) {
  const wanted = verdict.result === "UNVERIFIABLE_KEY" ? verdict.unresolved : [];
  const dids = wanted
    .filter((did) => didWebUrl(did)?.length <= MAX_URL_CHARACTERS && (trustedIssuers?.includes(did) ?? true))
    .slice(0, MAX_FETCH_BUTTONS);
  const offers = dids.flatMap((did) => {
    const button = element("button", "", "Fetch ", element("code", "", didWebUrl(did)));
    button.addEventListener("click", async () => {
      const asked = turn;
      button.disabled = true;
      const [outcomes, outcome] = await fetchDocument(did, didWebUrl(did)).then(
        (text) => [fetched, text],
        (error) => [fetchProblems, error.message],
      );
      if (asked !== turn) return;
      outcomes.set(did, outcome);
      byId("report").focus();
      recheck();
    });
    const advice =
      "A server must allow other origins, and not redirect. You can download the document and give it here.";
    return fetchProblems.has(did)
      ? [button, element("p", "notice", `Not fetched: ${fetchProblems.get(did)}. ${advice}`)]
      : [button];
  });
  const warning = element("small", "", "Its host will see your address. The receipt is not sent.");
  return offers.length ? [element("h2", "", "Get the key"), ...offers, warning] : [];
}

/** `mine` is the turn that asked. Once that has passed, the answer is not used. */
async function judge(mine) {
  const example = examples[byId("vector").value];
  byId("trust").hidden = Boolean(example);
  const evidence = await givenIn("evidence");
  if (mine !== turn) return;
  const kind = example?.kind ?? (evidence === undefined ? null : kindOf(evidence));
  byId("action-field").hidden = kind !== "seal";
  byId("task-field").hidden = kind !== "task";
  byId("bundle-field").hidden = kind !== "bundle" && givenIn("checkpoints") === undefined;
  // A file that cannot be read is reported at once, even before there is evidence.
  if (!example) await Promise.all(["documents", "checkpoints"].map(givenIn));
  if (!kind)
    return [[banner("idle", "Nothing to check yet", "Paste or drop one piece of evidence, or try a test vector.")]];
  const action = kind === "seal" ? await givenIn("action") : null;
  if (action === undefined)
    return [[banner("idle", "This is a Seal", "Give the action that it is for.")]];
  if (!crypto.subtle)
    throw new UsageError("This browser offers no cryptography here. Open the page from disk or HTTPS.");
  if (!example && /^\s*\[|\}[ \r]*\n\{/.test(evidence)) {
    throw new UsageError("This is a list. Give one item at a time, or check them all with a2a-receipts verify.");
  }
  const options = example?.options ?? (await auditorsOptions(kind));
  const verify = { receipt: verifyReceipt, task: verifyTask, bundle: verifyBundle }[kind];
  const verdict = await (verify ? verify(evidence, options) : verifySeal(evidence, action, options));
  if (!example) return [[headlineOf(verdict)], [...fetchOffers(verdict, options), ...findingsOf(verdict, action)]];
  const notice = `Test vector, checked with its own public test keys and not yours. ${example.what} Expected: ${example.expected}.`;
  return [[element("p", "notice", notice), headlineOf(verdict)], findingsOf(verdict, action)];
}

const noVerdict = (error) => [[banner("idle", "No verdict", error.message)]];

function recheck(pause = 0) {
  const mine = ++turn;
  show([banner("idle", "Checking…")]);
  setTimeout(async () => {
    const report = mine === turn && (await judge(mine).catch(noVerdict));
    if (mine === turn) show(...report);
  }, pause);
}

function changed(id) {
  if (id === "evidence") leaveEvidence();
  if (id === "action") byId("vector").value = "";
}

async function textOfFiles(id, files) {
  if (files.length > 1 && !byId(`${id}-file`).multiple) throw new UsageError("give one file at a time");
  const texts = [];
  for (const file of files) {
    if (file.size > MAX_INPUT_BYTES) throw new Malformed(`${file.name} is larger than 128 MiB`);
    texts.push(textOf(new Uint8Array(await file.arrayBuffer()), MAX_INPUT_BYTES));
  }
  return texts.length > 1 ? `[${texts.map((text) => text.replace(/^\ufeff/, ""))}]` : texts[0];
}

/** The field holds the promise, so no verdict is given without a file that is slow or unreadable. */
function loadFiles(id, files) {
  if (!files.length) return;
  const reading = textOfFiles(id, files);
  changed(id);
  loaded.set(id, reading);
  byId(id).value = "(a file that has not been read)";
  reading.then(
    (text) => loaded.get(id) === reading && fill(id, text),
    () => {}, // `judge` reports it
  );
  recheck();
}

function pickExample() {
  const { value } = byId("vector");
  leaveEvidence();
  byId("vector").value = value;
  for (const [id, text] of [
    ["evidence", examples[value]?.text],
    ["action", examples[value]?.action],
  ]) {
    fill(id, text ?? "");
    if (!text) loaded.delete(id);
  }
  recheck();
}

for (const [label, cases] of Object.entries(JSON.parse(byId("vectors").textContent))) {
  const group = Object.assign(document.createElement("optgroup"), { label });
  group.append(...cases.map((example) => new Option(example.id, examples.push(example) - 1)));
  byId("vector").append(group);
}
byId("dialect").append(...DIALECTS.map((name) => new Option(name)));

byId("form").addEventListener("input", ({ target }) => {
  if (target.id === "vector") return pickExample();
  if (target.type === "file") {
    loadFiles(target.id.replace("-file", ""), [...target.files]);
    target.value = ""; // so that the same file can be chosen again after it changes
    return;
  }
  loaded.delete(target.id);
  changed(target.id);
  recheck(TYPING_PAUSE_MS);
});
byId("form").addEventListener("submit", (event) => event.preventDefault());
byId("form").addEventListener("reset", () => {
  loaded.clear();
  leaveEvidence();
  recheck();
});
document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  const id = event.target.id?.replace("-file", "");
  loadFiles(byId(`${id}-file`) ? id : "evidence", [...event.dataTransfer.files]);
});
recheck();
