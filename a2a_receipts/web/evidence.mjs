// Evidence files and bundles: all of one is accepted, or none. See docs/reference/evidence-format.md.
import { answerPassages, passagesText } from "./answer.mjs";
import { checkAcknowledgement, checkSignature, isCallers } from "./callers.mjs";
import { checkExchange } from "./exchange.mjs";
import { demandFileShape, transcriptOf } from "./file.mjs";
import { isString, objectOf } from "./json.mjs";
import { compareHeld, demandInclusion, treeHead, wasGenuine } from "./log.mjs";
import { insist } from "./parts.mjs";
import { checkReceipt, claimsOf } from "./receipt.mjs";
import { readRequest } from "./request.mjs";
import { Stop, Verdict } from "./verdict.mjs";

const AS_OF_COMMAND = "a2a-receipts verify FILE --as-of-timestamp --tsa-root PEM";
export const BEYOND_THIS_VERIFIER = {
  timestamps: `the file's RFC 3161 timestamps: that takes ${AS_OF_COMMAND}`,
  did_logs: `the file's did:webvh logs: that takes ${AS_OF_COMMAND}`,
};
export const GROWTH_CHECK = "The log grew from the checkpoints that you hold";
const LOG_CHECKS = ["Its checkpoint has the form of one", "Each entry fits that checkpoint's root", GROWTH_CHECK];

const identityOf = ({ issuer, content_id }) => JSON.stringify([issuer, content_id]);
export const isOfTheTask = ({ part }) => part === "entry" || part === "receipt";

/** The rows of the tree, depth first: `{depth, index, issuer, content_id, repeated}`, with no index if absent. */
function citationTree(parts, taskId) {
  const listed = [...parts.entries()].filter(([, each]) => isOfTheTask(each) || each.part === "upstream");
  const indexes = new Map(listed.map(([index, { receipt }]) => [identityOf(receipt), index]));
  insist(indexes.size === listed.length, "a receipt is in the file twice");
  const answer = parts.find(({ part }) => part === "answer");
  const roots =
    taskId === undefined ? [answer] : parts.filter((each) => isOfTheTask(each) && each.receipt.task_id === taskId);
  insist(roots.length, "the file has no receipt for its task");
  insist(
    new Set(roots.map(({ receipt }) => receipt.issuer)).size === 1,
    "the task's receipts are from different issuers",
  );
  const isAnswer = ({ receipt }) => identityOf(receipt) === identityOf(answer.receipt);
  insist(!answer || roots.some(isAnswer), "the answer's receipt is not among those of the task that the file names");
  if (taskId === undefined) indexes.set(identityOf(answer.receipt), parts.indexOf(answer));
  const [rows, seen] = [[], new Set()];
  const waiting = roots.map(({ receipt: { issuer, content_id } }) => ({ depth: 0, issuer, content_id })).reverse();
  while (waiting.length) {
    const row = waiting.pop();
    const index = indexes.get(identityOf(row)) ?? null;
    rows.push({ ...row, index, repeated: seen.has(index) });
    if (index === null || seen.has(index)) continue;
    seen.add(index);
    for (const claim of claimsOf(parts[index].receipt, "a2a.upstream").reverse()) {
      const [issuer, content_id] = [claim.detail, claim.evidence_sha256].map((each) => (isString(each) ? each : ""));
      waiting.push({ depth: row.depth + 1, issuer, content_id });
    }
  }
  insist(seen.size === indexes.size, "a receipt is neither for the task nor cited");
  return rows;
}

async function listedParts(file, trust) {
  const lists = {
    entry: file.entries?.map(({ receipt }) => receipt),
    receipt: file.receipts,
    upstream: file.upstream,
    checkpoint: file.checkpoint && [file.checkpoint],
  };
  const parts = [];
  for (const [part, receipts = []] of Object.entries(lists)) {
    for (const receipt of receipts) {
      const verdict = Object.assign(await checkReceipt(() => receipt, trust), { part });
      if (verdict.result === "VALID" && isCallers(verdict.receipt)) {
        verdict.refuse("WRONG_KIND", "a caller's signature or acknowledgement is no receipt of an agent's");
      }
      parts.push(verdict);
    }
  }
  return parts;
}

async function replay(file, trust) {
  const { url, version, body, replies } = transcriptOf(file);
  const request = await readRequest(url, version, body);
  insist((trust.dialect ?? request.dialect) === request.dialect, `the request is not in the dialect ${trust.dialect}`);
  const verdict = await checkExchange(request, replies, trust);
  const { beside } = verdict.findings;
  beside.push({ path: "request.url", text: url }, { path: "request.a2a_version", text: version });
  for (const reply of replies.flatMap((each) => [each, each.fetched ?? []].flat())) {
    beside.push({ path: "replies[].content_type", text: reply.contentType });
  }
  return { request, events: verdict.findings.events, verdict: Object.assign(verdict, { part: "answer" }) };
}

function stopAtWorst(parts) {
  const worst = parts.find(({ result }) => result === "INVALID") ?? parts.find(({ result }) => result !== "VALID");
  if (worst) throw new Stop(worst.reason, `${worst.part}: ${worst.detail}`, worst.result);
}

async function checkLog(file, parts, trust, pass) {
  const head = treeHead(file.checkpoint);
  pass();
  await demandInclusion(file.entries, head);
  pass();
  const { size, doubted } = await compareHeld(file.consistency, head, trust);
  for (const verdict of doubted) parts.push(Object.assign(verdict, { part: "held checkpoint" }));
  pass(doubted.length ? "unknown" : trust.checkpoints.length ? "passed" : "skipped");
  file.entries.forEach(({ position }, index) => {
    parts[index].in_held_checkpoint = position.value < size && wasGenuine(parts[index]);
  });
}

function leftOpen(file, { parts, tree, caller, acknowledgements }, trust) {
  const believed = [...parts, caller, ...acknowledgements].some(
    (each) => each?.key_source === "the bundle's own documents",
  );
  const notes = [
    ...parts.flatMap((part) => part.not_checked),
    file.request
      ? "where the request was sent: the file's URL is only its holder's word"
      : "the task's content, which the file does not hold",
    file.checkpoint && "whether the log holds other receipts for this task",
    file.checkpoint &&
      !trust.checkpoints.length &&
      "whether the log was rewritten: that takes a checkpoint that you hold",
    tree.some(({ index }) => index === null) && "the cited receipts that the file lacks",
    believed && "whether the file's DID documents are genuine: its maker could have written them",
    ...Object.entries(BEYOND_THIS_VERIFIER).map(([name, note]) => Object.keys(file[name] ?? {}).length && note),
  ];
  return [...new Set(notes.filter(Boolean))];
}

/** The caller's receipts decide nothing: the agent said what it said, whoever asked. */
async function addContent(whole, file, exchange, trust) {
  const answers = whole.parts.filter((each) => isOfTheTask(each) || each.part === "answer");
  const byId = new Map(answers.map(({ receipt }) => [receipt.content_id, receipt]));
  for (const given of file.acknowledgements ?? [])
    whole.acknowledgements.push(await checkAcknowledgement(given, byId, trust));
  if (!exchange) return;
  const { request, events, verdict } = exchange;
  if (request.signature != null) whole.caller = await checkSignature(request, verdict, trust);
  const said = await answerPassages(events, verdict.receipt, request.messageId);
  whole.asked = request.parts ? passagesText([request.parts]) : null;
  whole.answer = said.length ? passagesText(said) : null;
}

/** A verdict on the whole, with the verdicts on its receipts as `parts`. Only an accepted one shows content. */
export async function checkEvidence(read, auditors) {
  const whole = Object.assign(new Verdict(["The file is well formed"]), {
    ...{ parts: [], tree: [], unresolved: [], kind: null },
    ...{ asked: null, answer: null, caller: null, acknowledgements: [] },
  });
  let file, trust, exchange;
  await whole.run("KEY_RESOLVED", async (pass) => {
    const given = read();
    demandFileShape(given);
    file = given;
    trust = { ...auditors, bundled: auditors.trustBundleDocuments ? (file.did_documents ?? objectOf()) : undefined };
    exchange = file.request && (await replay(file, trust));
    pass();
    whole.expect("Each receipt is there, and its signature holds", ...(file.checkpoint ? LOG_CHECKS : []));
    whole.expect("Each receipt is for the task, or is cited by one that is", "Every signing key is its issuer's");
    const parts = (whole.parts = [...(await listedParts(file, trust)), ...(exchange ? [exchange.verdict] : [])]);
    if (parts.some(({ receipt }) => !receipt)) stopAtWorst(parts);
    pass();
    if (file.checkpoint) await checkLog(file, parts, trust, pass);
    whole.tree = citationTree(parts, file.task_id);
    pass();
    stopAtWorst(parts);
    pass();
    const refusalsOf = (chosen) =>
      chosen.flatMap(({ part, refusals }) => refusals.map(({ code, detail }) => [code, `${part}: ${detail}`]));
    const others = parts.filter(({ part }) => part !== "answer");
    if (exchange)
      whole.demand(
        `The receipt is for exactly this ${exchange.request.digest ? "request and " : ""}answer, and meets your policy`,
        refusalsOf([exchange.verdict]),
      );
    if (others.length) whole.demand("Each issuer is the signer, and meets your policy", refusalsOf(others));
    if (trust.checkpoints.length && !file.checkpoint) {
      whole.demand("It is in the log of the checkpoints that you hold", [["NOT_IN_BUNDLE", "the file has no proofs"]]);
    }
    return "every signature holds, and every signing key is its issuer's";
  });
  if (exchange) Object.assign(whole, { kind: exchange.verdict.kind, receipt: exchange.verdict.receipt });
  if (whole.accepted) await addContent(whole, file, exchange, trust);
  Object.assign(whole.findings, exchange?.verdict.findings, {
    advice: whole.findings.advice,
    timestamps: file?.timestamps,
    taskId: file?.task_id,
  });
  if (file) whole.not_checked = leftOpen(file, whole, trust);
  whole.unresolved = [...new Set(whole.parts.flatMap((part) => part.unresolved))];
  for (const part of whole.parts) {
    if (part.accepted && !whole.accepted) part.refuse("BUNDLE_NOT_ACCEPTED", "another part of the file does not hold");
  }
  return whole;
}
