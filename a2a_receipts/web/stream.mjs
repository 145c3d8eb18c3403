// An event stream that was saved by itself. It is followed by the same code as the replies in an evidence file.
import { evidenceIn } from "./binding.mjs";
import { receiptOf, replyReceiptOf } from "./events.mjs";
import { checkExchange } from "./exchange.mjs";
import { isObject, isString } from "./json.mjs";
import { insist, unlessAmbiguous } from "./parts.mjs";
import { checkReceipt, unchecked } from "./receipt.mjs";
import { framesIn, isKeepAlive, parseTraffic, streamedEvents } from "./replies.mjs";
import { dialectOfStream, readSaved, straysIn } from "./saved.mjs";
import { Stop, advising } from "./verdict.mjs";

const STREAM_CHECK = "The receipt is for exactly the events of this stream";
const OWN_LINE = /^(data|event|id|retry)?(:.*)?$/s;

/** A live reader skips a field that it does not know. Whoever opens the file would read it. */
function linesBeside({ text, line }) {
  const uncut = text.replace(/(?<=[\r\n])(d|da|dat)$/, ""); // it may end in a field's name
  const lines = uncut.split(/\r\n|\r|\n/);
  const stray = lines.findIndex((each) => !OWN_LINE.test(each));
  insist(stray < 0, `the stream has text that is neither an event's field nor a comment (line ${line + stray})`);
  return lines.filter((each) => /^(id|event|retry)?:\s*\S/.test(each));
}

/** The stream's values and its receipts, as far as they can be read. `isCut` if only its last frame cannot. */
async function survey(frames, namedDialect) {
  const orNull = (read) => unlessAmbiguous(read, () => null);
  const parsed = await Promise.all(frames.map(({ data }) => orNull(() => parseTraffic(data))));
  const values = parsed.filter(isObject);
  const dialect = namedDialect ?? dialectOfStream(values);
  const isCut = parsed.length > 0 && parsed.indexOf(null) === parsed.length - 1;
  const found = { values, dialect, receipts: [], taskId: "", isCut };
  for (const value of values) {
    await orNull(() => {
      const each = readSaved(value, dialect);
      found.taskId ||= [each.event.taskId, each.event.task_id, each.event.id].find(isString) ?? "";
      found.receipts.push(...[receiptOf(each), replyReceiptOf(each)].filter((receipt) => receipt != null));
    });
  }
  return found;
}

/** The file holds no request, so the stream is taken for the answer to the last one that its last receipt lists. */
function impliedCall({ dialect, receipts, taskId }) {
  const requests = receipts.map((receipt) => evidenceIn(receipt, "a2a.request"));
  const isLaterTurn = new Set(requests.flat()).size > 1;
  return { dialect, streams: true, isSaved: true, digest: requests.at(-1)?.at(-1), taskId: isLaterTurn ? taskId : "" };
}

async function follow({ body, lines: jsonLines }, trust) {
  const isJsonLines = jsonLines !== undefined;
  const reply = {
    status: 200,
    contentType: isJsonLines ? "application/jsonl" : "text/event-stream",
    text: jsonLines ?? body.text,
  };
  const [lines, frames] = [isJsonLines ? [] : linesBeside(body), [...framesIn(reply)]];
  const found = await survey(
    frames.filter((each) => !isKeepAlive(each)),
    trust.dialect,
  );
  const frameEnd = isJsonLines ? /\n$/ : /(\r\n|\r(?!\n)|\n){2}$/;
  if (found.isCut && !frameEnd.test(body.text.slice(-4)) && !found.receipts.length) {
    throw advising("CUT_SHORT", new Stop("NO_RECEIPT", "the stream ends in the middle of an event"));
  }
  Array.from(streamedEvents(reply, found.dialect)); // an event that cannot be read makes the whole file malformed
  let verdict = await checkExchange(impliedCall(found), [reply], trust);
  const { events, checked, isUnfoldable } = verdict.findings;
  if (isUnfoldable && found.receipts.length) {
    const { detail } = verdict;
    verdict = await checkReceipt(() => found.receipts.at(-1), trust);
    if (verdict.result === "VALID") verdict.refuse("AMBIGUOUS_TASK", detail);
  }
  const [stray] = verdict.accepted ? found.values.flatMap((value) => straysIn(value)) : [];
  if (stray) verdict.refuse("AMBIGUOUS_TASK", `the receipt does not cover the member ${stray}`);
  const texts = [...lines, ...frames.filter(isKeepAlive).map(({ data }) => `data: ${data}`)];
  Object.assign(verdict.findings, { events, checked, beside: texts.map((text) => ({ path: "a line", text })) });
  verdict.not_checked.push("any text between the stream's A2A events: comments, ids, keep-alives and events of other names");
  return verdict;
}

export async function checkStream(sorted, trust) {
  const verdict = await follow(sorted, trust).catch((error) => unchecked(error, trust));
  const state = verdict.result !== "VALID" ? "skipped" : verdict.accepted ? "passed" : "refused";
  verdict.checks.push({ name: STREAM_CHECK, state });
  return verdict;
}
