// The findings under a verdict: what to do next, what was said, and what was and was not checked.
import { chainCard, isFormatClaim, timelineCard } from "./page_chain.mjs";
import { leadOfItem } from "./page_lead.mjs";
import { element, factList, firstRows, pill, quotation, rowList, titledCard, withCommand } from "./page_text.mjs";
import { STANDING_WORDS, asSentence, keySourceWords, signerName, timeWords, verdictCodes } from "./page_words.mjs";

const MAX_SHOWN_CONTENT = 300_000; // for each side of the exchange, shared among the items
const MAX_SHOWN_ITEMS = 100;
const MAX_OPEN_ITEMS = 3;
const CHECK_STATES = {
  passed: ["accepted", "Passed"],
  failed: ["failed", "Failed"],
  refused: ["refused", "Refused"],
  unknown: ["needs", "Unknown"],
  skipped: ["none", "Not run"],
};
const SIDE_TITLES = { request: "The request", answer: "The answer", other: "Also in the exchange" };
const MEND = { text: "Mend the place that is named above in a copy of the file, and check the copy. Or ask for the file as it was first saved." };
const ASK_AGAIN = { text: "Do not rely on this file. Ask whoever gave it to you for the original, exactly as it was first saved." };

// A2A's word for what a task produces means nothing to an outsider.
const plainLabel = (label) => label.replace("Artifact", "Result").replace("artifact", "result").replace(/^Request$/, "Caller's message");

function passageBlocks(passages, room) {
  const [blocks, more] = firstRows(passages, ({ label, text, covered, note }) => {
    const state = covered ? pill("accepted", "Covered by the signature") : pill("none", "Not confirmed by a signature");
    const shown = quotation(text, room);
    room = Math.max(0, room - text.length);
    return element("div", covered ? "passage covered" : "passage", element("div", "line", plainLabel(label), state), shown, note && element("p", "soft", note));
  });
  return [blocks, more && element("p", "notice", more)];
}

function exchangeCards({ passages, uncovered, seal, accepted }, action, room) {
  const cards = Object.entries(SIDE_TITLES).map(([side, title]) =>
    titledCard(title, passageBlocks(passages.filter((each) => each.side === side), room)),
  );
  const rest = element(
    "details",
    "uncovered",
    element("summary", "", `Not covered by the signature: ${uncovered.length} other ${uncovered.length === 1 ? "detail" : "details"} in the file`),
    element("div", "card", element("p", "soft", "Anyone who handled the file could have changed these."), factList(uncovered.map(({ path, text }) => [element("code", "", path), text || "(empty)"]))),
  );
  const approved = seal && action && passageBlocks([{ label: "Action", text: action, covered: accepted }], room);
  return [cards, uncovered.length > 0 && rest, titledCard("The action", approved)];
}

function sealCard({ seal, accepted }) {
  const fact = ([name, value]) => [name[0].toUpperCase() + name.slice(1).replace("_", " "), name.endsWith("_at") ? timeWords(value) : value];
  const doubt = !accepted && element("p", "soft", "Until the Seal is accepted, anyone could have written this.");
  return seal && titledCard("What the Seal says", doubt, factList(Object.entries(seal).map(fact)));
}

function callerCard({ caller, acknowledgements = [] }) {
  const signatures = [...(caller ? [["request", caller]] : []), ...acknowledgements.map((each) => ["acknowledgement of the answer", each])];
  const row = ([what, { accepted, issuer, key_source: source, refusals, detail }]) =>
    accepted
      ? element("li", "", `The ${what} was signed by `, element("b", "", signerName(issuer)), " (", element("code", "", issuer), `). That signer is identified by ${keySourceWords(source)}.`)
      : element("li", "", `Nothing shows who signed the ${what}. `, asSentence(refusals[0]?.detail ?? detail));
  return titledCard("The caller", rowList("points callers", signatures, row));
}

/** The format's codes stay out of the headline: a receipt in an edited file is VALID, and a bundle without a proof INVALID. */
function technicalDetails(verdict) {
  const { checks, tasks: [task], receipt, standing } = verdict;
  // A check that could not be finished must not look like one that found a fault.
  const stateOf = (state) => (state === "failed" && standing !== "failed" ? "unknown" : state);
  const check = ({ name, state }) => element("li", "line", name, pill(...CHECK_STATES[stateOf(state)]));
  const codes = standing !== "none" && element("code", "codes", verdictCodes(verdict));
  const facts = [["Result code", codes], ["Key", task?.key], ["Receipt", receipt?.content_id], ...(task?.claims.filter(isFormatClaim) ?? []).map(({ type, detail }) => [type, detail])];
  const card = element("div", "card", element("ol", "checks", checks.map(check)), factList(facts));
  return element("details", "technical", element("summary", "", "Each check, and technical details"), card);
}

const notCheckedCard = (title, lines) => titledCard(title, rowList("points", [...new Set(lines)], (line) => element("li", "", asSentence(line))));

function findingsOfItem({ verdict, action, notChecked }, offersFor, room) {
  if (!verdict?.result) return [];
  const step = (next) => element("li", "", element("p", "", withCommand(next.text)), offersFor(next, verdict));
  const steps = verdict.standing === "failed" && !verdict.next.length ? [verdict.form === "broken" ? MEND : ASK_AGAIN] : verdict.next;
  return [
    titledCard("What to do next", rowList("steps", steps, step, 20)),
    exchangeCards(verdict, action, room),
    sealCard(verdict),
    callerCard(verdict),
    chainCard(verdict),
    timelineCard(verdict),
    notCheckedCard("What was not checked", [...notChecked, ...verdict.not_checked]),
    technicalDetails(verdict),
  ];
}

/** `offersFor(next, verdict)` gives the buttons for a next step. The worst items come first, so none is cut off unseen. */
export function findingsOfAll(items, offersFor) {
  if (items.length === 1) return findingsOfItem(items[0], offersFor, MAX_SHOWN_CONTENT);
  const worstFirst = Object.keys(STANDING_WORDS).flatMap((standing) => items.filter((item) => item.standing === standing));
  const room = Math.floor(MAX_SHOWN_CONTENT / Math.min(items.length, MAX_SHOWN_ITEMS));
  const folded = (item, place) => {
    const summary = element("summary", "", pill(item.standing, STANDING_WORDS[item.standing]), " ", item.name);
    const details = element("details", "item", summary, element("div", "", leadOfItem(item), findingsOfItem(item, offersFor, room)));
    details.open = item.standing !== "accepted" && place < MAX_OPEN_ITEMS;
    return details;
  };
  const [shown, more] = firstRows(worstFirst, folded, MAX_SHOWN_ITEMS);
  return [shown, more && element("p", "notice", `${more} They were checked, and are counted above. The command a2a-receipts verify lists them all.`)];
}
