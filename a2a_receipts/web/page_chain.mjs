// What the receipts say: each task in the chain of agents, and the timeline.
import { claimsOf } from "./receipt.mjs";
import { element, factList, firstRows, pill, rowList, titledCard } from "./page_text.mjs";
import { asSentence, signerName, timeWords } from "./page_words.mjs";

const MAX_TREE_DEPTH = 6;
// The format's other claims only tie a receipt to its content. They are among the technical details.
const CLAIM_NAMES = new Map([
  ["a2a.caller", "Asked by"],
  ["a2a.seal", "Approved by"],
  ["a2a.supersedes", "Replaces outcome"],
  ["a2a.gate", "Approval gate"],
]);
const EVENT_WORDS = { signed: "Signed", timestamped: "Timestamped", revoked: "Revoked", expires: "Expires" };

export const isFormatClaim = ({ type }) => type.startsWith("a2a.") && !CLAIM_NAMES.has(type);

function taskEntry(task, part) {
  const claims = task.claims.filter((claim) => !isFormatClaim(claim));
  const claimFact = ({ type, detail }) =>
    CLAIM_NAMES.has(type) ? [CLAIM_NAMES.get(type), detail] : ["Claims", [element("code", "", type), detail && ": ", detail]];
  const isDoubted = part?.result === "INVALID";
  const state = task.accepted ? pill("accepted", "Signed") : isDoubted ? pill("failed", "Does not hold") : pill("none", "Not confirmed");
  return element(
    "div",
    "task",
    element("div", "line", element("b", "", signerName(task.issuer)), state),
    factList([
      ["DID", element("code", "", task.issuer)],
      ["Task", task.outcome !== "message" && task.task_id],
      ["Outcome", task.outcome],
      ["Dated", timeWords(task.issued_at)],
      ["In the log", task.accepted && part?.in_held_checkpoint && "already in a checkpoint that you hold"],
      ...claims.map(claimFact),
    ]),
  );
}

const citedEntry = ({ issuer, content_id }, state) =>
  element(
    "div",
    "task",
    element("div", "line", element("b", "", signerName(issuer)), pill("none", state)),
    factList([["Receipt", element("code", "", content_id)]]),
  );

/** Outside an evidence file, the tree is the one receipt and those that it cites. */
function chainRows({ tree, tasks, receipt }) {
  if (tree?.length) return tree;
  const cited = tree ? [] : claimsOf(receipt, "a2a.upstream");
  const spelled = (value) => (typeof value === "string" ? value : "");
  return [
    ...tasks.map((task) => ({ depth: 0, task })),
    ...cited.map((claim) => ({ depth: 1, index: null, issuer: spelled(claim.detail), content_id: spelled(claim.evidence_sha256) })),
  ];
}

export function chainCard(verdict) {
  if (!verdict.tasks.length) return null;
  const byIndex = new Map(verdict.tasks.map((task) => [task.index, task]));
  const rows = chainRows(verdict);
  const lists = [element("ul", "tree")];
  const [, more] = firstRows(rows, (row) => {
    const task = row.task ?? (row.index === null || row.repeated ? null : byIndex.get(row.index));
    const depth = Math.min(row.depth, MAX_TREE_DEPTH);
    lists[depth] ??= lists[depth - 1].lastChild.appendChild(element("ul", ""));
    lists.length = depth + 1;
    const entry = task
      ? taskEntry(task, verdict.parts?.[task.index])
      : citedEntry(row, row.repeated ? "Shown above" : "Cited, but not in the file");
    lists[depth].append(element("li", "", row.depth > depth && element("small", "", `${row.depth} steps down the chain`), entry));
  });
  return titledCard(
    rows.some(({ depth }) => depth) ? "The chain of agents" : "What the receipt says",
    rows.some(({ depth }) => depth) && element("p", "soft", "Under each task stand the tasks that it cites as its sources."),
    !verdict.accepted && element("p", "soft", "Until the evidence is accepted, anyone could have written this."),
    lists[0],
    more && element("p", "soft", more),
  );
}

export function timelineCard({ timeline, accepted }) {
  const row = ({ event, at, what, word, checked }) =>
    element(
      "li",
      event === "revoked" ? "failed" : checked && accepted ? "accepted" : "none",
      element("div", "line", element("b", "", at ? timeWords(at) : "At an unknown time"), !checked && pill("none", "Not checked here")),
      element("p", "", `${EVENT_WORDS[event]}: ${what}`),
      element("small", "", asSentence(`Source of the time: ${word}`)),
    );
  return titledCard("Timeline", rowList("timeline", timeline, row));
}
