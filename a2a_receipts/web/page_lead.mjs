// The first thing that a reader sees: the verdict in a title and a sentence.
import { BEYOND_THIS_VERIFIER, GROWTH_CHECK } from "./evidence.mjs";
import { ANY_ISSUER, claimsOf } from "./receipt.mjs";
import { OTHER_TURNS } from "./request.mjs";
import { banner, element, pill, rowList, shortened, withCommand } from "./page_text.mjs";
import { STANDING_WORDS, asSentence, keySourceWords, signerName, timeWords, troubleWords } from "./page_words.mjs";

const MAX_QUOTED_CHARACTERS = 90;
const MAX_NAMED_CHARACTERS = 500;
const MAX_LEAD_CAUSES = 5;
const KIND_NOTES = {
  message: "This file is a message, not a task. It shows no outcome of any task.",
  pause: "This file is an unfinished task, which was waiting for its caller. It shows no outcome.",
  progress: "This file is an unfinished task. It shows no outcome.",
};

const leadLine = (...words) => element("p", "lead", words);
const plainLine = (text) => text && element("p", "", text);

/** Whoever forges a receipt can forge a document to go with it. */
function identifiedBy(source) {
  const advice = ["your documents", "your trusted keys"].includes(source) ? ", so be sure that it came from the signer" : "";
  return `The signer is identified by ${keySourceWords(source)}${advice}.`;
}

function whoSaidIt({ tasks: [task], tree, passages, form, checks }) {
  const [who, when] = [element("b", "", signerName(task.issuer)), element("b", "", timeWords(task.issued_at))];
  const signed = (side) => passages.find((each) => each.side === side && each.covered);
  const asked = signed("request")?.text.trim().replace(/[ \r\n]+/g, " ");
  const start = asked && asked.slice(0, MAX_QUOTED_CHARACTERS) + (asked.length > MAX_QUOTED_CHARACTERS ? "…" : "");
  const what = signed("answer") ? "the answer below" : [form === "receipt" ? "this" : "a", " receipt for the task ", element("q", "", shortened(task.task_id, MAX_QUOTED_CHARACTERS))];
  const absent = tree?.filter(({ index }) => index === null).length;
  return [
    leadLine(who, " signed ", what, asked && [", in reply to ", element("q", "", start), ","], " on ", when, "."),
    plainLine(`${identifiedBy(task.key_source)} The time is the signer's own word.`),
    !signed("answer") && !asked && plainLine("The file shows no signed request or answer."),
    signed("answer") && !asked && plainLine("The file does not show which request this answers."),
    checks.some(({ name, state }) => name === GROWTH_CHECK && state === "passed") && plainLine(`${GROWTH_CHECK}.`),
    absent && plainLine(`It cites other tasks. The file lacks ${absent} of their receipts.`),
    task.outcome && !["completed", "message"].includes(task.outcome) && element("p", "notice", `The task did not complete. Its signed outcome is: ${task.outcome}.`),
  ];
}

function whoApprovedIt({ seal }) {
  const when = seal.issued_at && [" on ", element("b", "", timeWords(seal.issued_at))];
  return [
    leadLine("The holder of a key that you trust approved exactly the action below", when, "."),
    plainLine("The time and the approver's name are the signer's own word."),
  ];
}

/** An acceptance that rests on nothing the auditor gave says so where it is seen first. */
function cautionsOn(verdict) {
  const sources = (verdict.parts ?? [verdict]).map((part) => part.key_source);
  const beyond = Object.values(BEYOND_THIS_VERIFIER).filter((line) => verdict.not_checked.includes(line));
  return [
    sources.includes("the bundle's own documents") && "Whoever made the file could have written its keys.",
    verdict.not_checked.includes(ANY_ISSUER) &&
      sources.some((source) => source !== "your documents") &&
      "You named no signer that you expect. Anyone can make a DID and sign with it.",
    verdict.form === "receipt" &&
      claimsOf(verdict.receipt, "ledger.checkpoint").length > 0 &&
      "A checkpoint in a list of other things was compared with no bundle. For that, give it as a file of its own.",
    verdict.not_checked.includes(OTHER_TURNS) &&
      "The task had other requests, which are not shown. They may have changed what was asked.",
    ...beyond.map((line) => `Not checked: ${line}.`),
  ].filter(Boolean);
}

const cautionNotices = (cautions) => [...new Set(cautions)].map((caution) => element("p", "notice", caution));

/** An item is `{name, standing}` with a `verdict`, or with the `title` and `error` of a file that has none. */
export function leadOfItem({ name, verdict, standing, title, error }) {
  if (!verdict) return banner(standing, title, leadLine(element("b", "", name), ": ", withCommand(asSentence(error))));
  const kind = plainLine(KIND_NOTES[verdict.kind]);
  if (verdict.accepted) {
    const sentences = verdict.seal ? whoApprovedIt(verdict) : whoSaidIt(verdict);
    return banner(standing, "Accepted: signed and unchanged", sentences, kind, cautionNotices(cautionsOn(verdict)));
  }
  const [heading, meaning] = troubleWords(verdict);
  const causes = verdict.refusals.length ? verdict.refusals : [verdict];
  const details = [...new Set(causes.map(({ detail }) => asSentence(detail)))];
  return banner(
    standing,
    heading,
    meaning && leadLine(meaning),
    rowList("causes", details, (detail) => element("li", "", detail), MAX_LEAD_CAUSES),
    kind,
  );
}

/** Any file can be made to look like one that serves the check, so the verdict names those that it does not vouch for. */
export function leadOfAll(items, aids = []) {
  const lead = leadOfItems(items);
  const names = shortened(aids.map(({ name }) => name).join(", "), MAX_NAMED_CHARACTERS);
  if (aids.length && items.some(({ standing }) => standing === "accepted")) {
    lead.append(plainLine(`The verdict does not vouch for the files that only served the check: ${names}.`));
  }
  return lead;
}

/** Several items take the look of the worst of them. */
function leadOfItems(items) {
  if (items.length === 1) return leadOfItem(items[0]);
  const counts = Object.keys(STANDING_WORDS)
    .map((standing) => [standing, items.filter((item) => item.standing === standing).length])
    .filter(([, count]) => count);
  const [[worst]] = counts;
  const held = items.filter(({ standing }) => standing === "accepted");
  const meaning = {
    accepted: "Each one is signed and unchanged.",
    failed: "Some of this evidence was tampered with, is damaged or lacks a good signature.",
    refused: "Some of this evidence is signed, but does not meet a condition.",
    needs: "Something more is needed before the rest can be judged. Do not rely on the rest until then.",
    none: "The rest got no verdict, which says nothing for or against it.",
  };
  return banner(
    worst,
    worst === "accepted" ? `All ${items.length} are accepted` : `${held.length} of ${items.length} accepted`,
    leadLine(meaning[worst]),
    worst !== "accepted" && element("p", "counts", counts.map(([standing, count]) => pill(standing, `${STANDING_WORDS[standing]}: ${count}`))),
    cautionNotices(held.flatMap(({ verdict }) => cautionsOn(verdict))),
  );
}
