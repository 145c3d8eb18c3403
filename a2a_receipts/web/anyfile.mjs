// Checks a file as a person saved it, whatever it holds. Every item gets a verdict, or a reason why there is none.
import { checkEvidence, isOfTheTask } from "./evidence.mjs";
import { MAX_INPUT_BYTES, Malformed, folded, isString, parseJson, without } from "./json.mjs";
import { NO_TASK, checkReceipt, unchecked } from "./receipt.mjs";
import { OPEN_REQUEST, readSavedRequest, requestProblems } from "./request.mjs";
import { RECEIPT_NAMES, signsOfTraffic } from "./saved.mjs";
import { checkSeal } from "./seal.mjs";
import { sortInput, sortValue, taskListIn } from "./sorting.mjs";
import { explained } from "./standing.mjs";
import { checkStream } from "./stream.mjs";
import { checkTask } from "./task.mjs";
import { UsageError, outsideBundle, readTrust } from "./trust.mjs";
import { Verdict } from "./verdict.mjs";

const REQUEST_CHECK = "The receipt answers the request that you gave";
const EMPTY_LIST = "This is an empty list. There is nothing in it to check.";
const UNDECIDED = ["NEEDS_PROOF", "OLDER_BUNDLE", "OTHER_LOG"];
const EXIT_CODES = { INVALID: 1, UNVERIFIABLE_KEY: 3, VALID: 4 };
const WORST_FIRST = [1, 3, 4, 2, 0]; // anyone can add an item that gets no verdict

const isRaw = (input) => isString(input) || input instanceof Uint8Array;
const whereItBelongs = ({ advice, what }) => advice ?? `This seems to be ${what}. Give it as the evidence.`;

/** The body of a file that the auditor gave in a certain role. */
function givenAs(role, name, input) {
  if (!isRaw(input)) return input;
  const sorted = sortInput(input);
  if (sorted.role === role || sorted.body?.text.trim() === "[]") return sorted.body.text;
  throw new UsageError(`${name}: ${sorted.error?.message ?? whereItBelongs(sorted)}`);
}

async function requestIn(input) {
  const given = isRaw(input) ? input : JSON.stringify(input);
  try {
    return await readSavedRequest(parseJson(given, MAX_INPUT_BYTES));
  } catch (error) {
    if (!(error instanceof Malformed)) throw error;
    const sorted = sortInput(given);
    const why = sorted.role === "request" ? error.message : (sorted.error?.message ?? whereItBelongs(sorted));
    throw new UsageError(`the request: ${why}`);
  }
}

function answering(verdict, request) {
  if (!request || verdict.result !== "VALID") return verdict;
  const isAnswer = ({ part, receipt }) =>
    part === "answer" || (isOfTheTask({ part }) && receipt.task_id === verdict.findings.taskId);
  const candidates = verdict.parts?.filter(isAnswer) ?? [verdict];
  const problems = candidates.flatMap(({ receipt }) =>
    requestProblems({ receipt, not_checked: verdict.not_checked }, request),
  );
  verdict.findings.isConsistent = !verdict.refusals.some(({ code }) => code === "REQUEST_MISMATCH");
  verdict.demand(REQUEST_CHECK, problems.slice(0, 1));
  for (const part of verdict.parts ?? []) {
    if (part.accepted && !verdict.accepted) part.refuse("BUNDLE_NOT_ACCEPTED", "the file answers another request");
  }
  if (verdict.parts && !verdict.accepted) Object.assign(verdict, { asked: null, answer: null });
  if (!verdict.findings.request?.parts) verdict.findings.request = request;
  verdict.not_checked = [...new Set(verdict.not_checked)].filter((each) => each !== OPEN_REQUEST);
  return verdict;
}

/** A proof that is missing, or a checkpoint of another log, must not hide what else is wrong with the file. */
async function checkBundle(value, trust, request) {
  const verdict = await checkEvidence(() => value, trust);
  if (!UNDECIDED.includes(verdict.findings.advice)) return explained(answering(verdict, request), trust);
  const unheld = await checkEvidence(() => value, { ...trust, checkpoints: [] });
  const alone = await explained(answering(unheld, request), trust);
  if (alone.standing === "failed" || alone.standing === "refused") return alone;
  await explained(verdict, trust);
  const standing = verdict.findings.advice === "OTHER_LOG" ? "none" : "needs";
  return Object.assign(verdict, { standing, tree: alone.tree, next: [...verdict.next, ...alone.next] });
}

const beside = (stray) => `no receipt covers the member ${stray} beside the list`;

const unjudged = (why) =>
  Object.assign(new Verdict([]), {
    ...{ result: null, reason: null, detail: why, error: why, kind: null, receipt: null, unresolved: [] },
    ...{ standing: "none", next: [], passages: [], uncovered: [], tasks: [], timeline: [] },
  });

async function checkItem({ value, error, form, advice, stray, others }, trust, request) {
  if (error) return explained(await unchecked(error, trust), trust);
  if (!form) return unjudged(advice);
  if (form === "bundle") return checkBundle(value, trust, request);
  const verdict = await (form === "receipt" ? checkReceipt : checkTask)(() => value, trust);
  verdict.findings.others = others;
  if (others && verdict.reason === "NO_RECEIPT" && !value.artifacts?.length) verdict.findings.advice = "NEEDS_ARTIFACTS";
  if (stray && verdict.accepted) {
    verdict.demand("Nothing beside the list could pass for a task", [["AMBIGUOUS_TASK", beside(stray)]]);
  }
  if (form === "receipt") {
    verdict.not_checked.push(NO_TASK);
    verdict.findings.checked = verdict.receipt ? [value] : [];
  }
  return explained(answering(outsideBundle(verdict, trust), request), trust);
}

/** Of what stands beside the tasks of a list, the members that a reader could take for a payload or a receipt. */
function straysAmong(rest) {
  const isStray = (member) =>
    RECEIPT_NAMES.includes(folded(member)) ||
    (["result", "tasks", "error"].includes(folded(member)) && rest[member] !== null);
  return [...Object.keys(rest).filter(isStray), ...signsOfTraffic(rest).filter((member) => member !== "jsonrpc")];
}

/** The tasks of a list as an agent gives it, or else the value itself. */
function itemsOf(value, place) {
  const sorted = sortValue(value);
  if (sorted.form !== "list") return [{ ...sorted, value, place: place() }];
  const { holder, name } = taskListIn(value);
  const others = holder === value ? [without(value, name)] : [without(value, "result"), without(holder, name)];
  const [stray] = others.flatMap(straysAmong);
  const empty = stray ? { form: "broken", error: new Malformed(beside(stray)) } : { advice: EMPTY_LIST };
  if (!holder[name].length) return [{ ...empty, place: place() }];
  // The other members are shown once, with the first task.
  const listed = (task, index) => ({ form: "task", value: task, stray, others: index ? [] : others, place: place(index + 1) });
  return holder[name].map(listed);
}

/** Each as `sortValue` gives it, with its `value` or `error`, and its `place`. */
function* itemsIn(records) {
  for (const { line, value, error } of records) {
    const place = (item) =>
      [records.length > 1 && `line ${line}`, item && `item ${item}`].filter(Boolean).join(", ") || null;
    if (error) yield { form: "broken", place: place(), error };
    else if (!Array.isArray(value)) yield* itemsOf(value, place);
    else if (!value.length) yield { advice: EMPTY_LIST, place: place() };
    else for (const [index, each] of value.entries()) yield* itemsOf(each, () => place(index + 1));
  }
}

async function verdictsOn(sorted, trust, request, action) {
  const placed = (verdict, form, place = null) => Object.assign(verdict, { form, place });
  if (sorted.role === "seal") {
    const verdict = outsideBundle(await checkSeal(sorted.body.text, action, trust), trust);
    if (request && verdict.result === "VALID") {
      verdict.findings.isConsistent = true;
      verdict.demand(REQUEST_CHECK, [["REQUEST_MISMATCH", "a Seal answers no request"]]);
    }
    return [placed(await explained(verdict, trust), "seal")];
  }
  if (sorted.form === "stream") {
    const verdict = answering(outsideBundle(await checkStream(sorted, trust), trust), request);
    return [placed(await explained(verdict, trust), "stream")];
  }
  const verdicts = [];
  for (const item of sorted.error ? [sorted] : itemsIn(sorted.records)) {
    verdicts.push(placed(await checkItem(item, trust, request), item.form ?? null, item.place));
  }
  return verdicts;
}

const exitCodeOf = ({ accepted, standing, result }) => (accepted ? 0 : standing === "none" ? 2 : EXIT_CODES[result]);

export async function verifyFile(input, { request, action, didDocuments, checkpoints, ...options } = {}) {
  const trust = readTrust({
    ...options,
    didDocuments: givenAs("documents", "DID documents", didDocuments),
    checkpoints: givenAs("checkpoint", "checkpoints", checkpoints),
  });
  const [asked, sorted] = [request == null ? null : await requestIn(request), sortInput(input)];
  const unread = (error) => ({ what: sorted.what, error, verdicts: [], not_checked: [], exit_code: 2 });
  if (!(sorted.form || (sorted.role === "seal" && action != null))) return unread(sorted.advice);
  if (!globalThis.crypto?.subtle)
    return unread("This platform offers no cryptography here. A browser needs the page from disk or HTTPS.");
  for (const held of trust.checkpoints) {
    const { result, receipt, detail } = await checkReceipt(() => held, trust);
    if (result === "INVALID" && !receipt) throw new UsageError(`a checkpoint that you hold is not usable: ${detail}`);
  }
  const verdicts = await verdictsOn(sorted, trust, asked, action);
  if (verdicts.length === 1 && verdicts[0].error) return unread(verdicts[0].error);
  const notes = [
    sorted.body?.headers && "the HTTP status and headers",
    sorted.form === "list" && "whether the list is complete",
  ];
  const codes = new Set(verdicts.map(exitCodeOf));
  return {
    ...unread(null),
    verdicts,
    not_checked: notes.filter(Boolean),
    exit_code: WORST_FIRST.find((code) => codes.has(code)),
  };
}
