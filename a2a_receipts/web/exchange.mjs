// Follows one call through its replies, as a strict client does. All that a reply shows must be signed.
import { bindingProblems, hasRules, mismatch } from "./binding.mjs";
import { idIn, isRpc, readEvent, receiptOf, replyReceiptOf, stateOf, userRole } from "./events.mjs";
import { Malformed, isObject, without } from "./json.mjs";
import { insist, isEmpty, objectIn, unlessAmbiguous } from "./parts.mjs";
import { checkReceipt, unchecked } from "./receipt.mjs";
import { isStream, parseTraffic, streamedEvents, wholeEvent } from "./replies.mjs";
import { requestProblems } from "./request.mjs";
import { Stop, advising } from "./verdict.mjs";
import { TaskView } from "./view.mjs";

const REDIRECTS = [301, 302, 303, 307, 308];
// Put into a URL, such an id would lead the next poll to another task.
const LEAVES_ITS_URL = /[/\\?#%\0-\x1f\p{Surrogate}]| $|^\.\.?$|:(cancel|subscribe)$/iu;

const noReceipt = (why) => new Stop("NO_RECEIPT", why);

/** Ends the exchange with a verdict that is not accepted. */
class Refused extends Error {
  constructor(verdict) {
    super(verdict.detail);
    this.verdict = verdict;
  }
}

function demandAccepted(verdict) {
  if (!verdict.accepted) throw new Refused(verdict);
  return verdict;
}

function refusedFor(verdict, problems) {
  for (const problem of problems) verdict.refuse(...problem);
  return verdict;
}

/** Whether a reader could take anything in a running task for the agent's word. */
function hasContent({ event, dialect }) {
  const [status, history] = [objectIn(event, "status"), isEmpty(event.history) ? [] : event.history];
  const spoke = !Array.isArray(history) || history.some((each) => !isObject(each) || each.role !== userRole(dialect));
  return spoke || ![event.artifacts, status.message, status.update].every(isEmpty);
}

class Exchange {
  #signer;
  unread;
  checked = new Set(); // the receipts that were read
  turn;

  constructor(request, replies, trust) {
    Object.assign(this, { request, replies, trust });
    this.unread = new Set(replies.flatMap((reply) => (reply.fetched ? [reply, reply.fetched] : [reply])));
  }

  async follow() {
    let call = this.request;
    for (const reply of this.replies) {
      this.unread.delete(reply);
      if (REDIRECTS.includes(reply.status))
        throw noReceipt(`the agent answered with a redirect (HTTP ${reply.status})`);
      const turn = (this.turn = { call, reply, events: [], view: new TaskView(call.taskId, !call.taskId) });
      const verdict = await (call.streams && isStream(reply.contentType) ? this.#stream(turn) : this.#whole(turn));
      if (verdict) return verdict;
      insist(this.request.mayPoll, "a poll at the request's url could be taken for two different calls");
      call = { dialect: call.dialect, taskId: turn.view.id, isBare: true };
    }
    throw noReceipt("the file ends before the agent's answer");
  }

  async #take({ call, events, view }, found) {
    events.push(found);
    await view.apply(found);
    insist(
      view.hasEnded || isRpc(call.dialect) || !LEAVES_ITS_URL.test(view.id),
      "the task's id cannot stand in a URL",
    );
  }

  /** Gives no verdict for a task that is still running. */
  async #whole(turn) {
    const [{ call, view }, found] = [turn, wholeEvent(turn.reply, turn.call)];
    await this.#take(turn, found);
    if (view.hasEnded) return this.#conclude(turn);
    if (view.kind === "pause")
      return this.#endAtPause(await this.#onReply(view, found), call.streams && call.digest && call.taskId);
    if (call.streams) throw noReceipt("the stream ended before the task did");
    if (hasContent(found) && (call.blocks || view.state === "unknown")) {
      throw noReceipt("the reply has content from a task that has not finished");
    }
    if (hasContent(found) || !isEmpty(found.event.history)) demandAccepted(await this.#onReply(view, found));
    return null;
  }

  async #stream(turn) {
    const { call, events, view } = turn;
    let [pause, reopens] = [null, false];
    for (const found of streamedEvents(turn.reply, call.dialect)) {
      await this.#take(turn, found);
      if (view.kind !== "pause") continue;
      pause = await this.#onReply(view, found);
      // A later turn may open with the task as it waited. That needs a receipt only if nothing follows.
      reopens = found.kind === "task" && call.digest && call.taskId && events.length === 1;
      if (!(reopens && !pause.receipt && pause.result === "INVALID")) demandAccepted(pause);
    }
    if (view.hasEnded) return this.#conclude(turn);
    if (view.kind === "pause") return this.#endAtPause(pause, reopens);
    throw advising("CUT_SHORT", noReceipt("the stream ended before the task did"));
  }

  #endAtPause(verdict, mayBeOld) {
    if (mayBeOld)
      demandAccepted(verdict).not_checked.push("that this pause is not the one which your message answered");
    return demandAccepted(verdict);
  }

  async #conclude(turn) {
    const { events, reply, view } = turn;
    if (view.kind === "error") throw noReceipt(`the agent answered with an error (HTTP ${reply.status})`);
    if (view.kind === "message" && !turn.call.digest)
      throw noReceipt("the reply is only a message, where a task is due");
    if (view.kind === "message") return demandAccepted(await this.#onReply(view, events[0]));
    const [last, closing] = events.slice(view.closing ? -2 : -1);
    const first = demandAccepted(await this.#onTask(turn, view, last, receiptOf(last)));
    if (!closing) return first;
    if (!view.isKeptBy(view.closing)) {
      throw new Refused(refusedFor(first, [mismatch("the closing task takes back what the stream said")]));
    }
    const receipt = isEmpty(receiptOf(closing)) ? receiptOf(last) : receiptOf(closing);
    const verdict = await this.#onTask(turn, view.closing, closing, receipt);
    verdict.not_checked.push(...first.not_checked);
    return demandAccepted(verdict);
  }

  /** The file's URL proves nothing, so the auditor alone says who may sign. But the verdict names only one signer. */
  async #verify(receipt) {
    const verdict = await checkReceipt(() => {
      if (receipt == null) throw noReceipt("the reply carries no receipt");
      return receipt;
    }, this.trust);
    if (verdict.receipt) this.checked.add(receipt);
    const signer = verdict.receipt?.signature.kid.split("#")[0];
    this.#signer ??= signer;
    if (verdict.result === "VALID" && signer !== this.#signer) {
      verdict.refuse("UNEXPECTED_ISSUER", "the file's replies are signed by different issuers");
    }
    return verdict;
  }

  async #onReply(view, found) {
    const verdict = await this.#verify(replyReceiptOf(found));
    if (verdict.result !== "VALID") return verdict;
    refusedFor(verdict, await bindingProblems(verdict, view, this.trust));
    return refusedFor(verdict, requestProblems(verdict, this.request));
  }

  async #onTask({ call, events, reply }, view, found, receipt) {
    const verdict = await this.#verify(receipt);
    if (verdict.result !== "VALID") return verdict;
    // A task that this message began has no earlier artifacts. Fetching it would only paper over dropped events.
    if (!view.isWhole && call.taskId) {
      const problem = await this.#complete(view, reply.fetched, events);
      if (problem) return refusedFor(verdict, [problem]);
      verdict.not_checked.push("that the stream left out no artifact, nor the start of one");
      verdict.not_checked.push("the history in the file's fetched task");
    }
    const beside = { supplement: replyReceiptOf(found), asked: call.digest, checked: this.checked };
    refusedFor(verdict, await bindingProblems(verdict, view, this.trust, beside));
    if (view.isEmpty && !view.said.isEmpty && !hasRules(verdict.receipt)) {
      return refusedFor(verdict, [
        ["PARTIAL_VIEW", "the answer is only in messages, which this receipt does not bind"],
      ]);
    }
    return refusedFor(verdict, requestProblems(verdict, this.request));
  }

  /** Gives the problem, if there is one. */
  async #complete(view, fetched, events) {
    this.unread.delete(fetched);
    const read = async () => {
      insist(fetched, "the file does not hold it");
      const task = readEvent(parseTraffic(fetched.text), this.request.dialect, true);
      insist(task.kind === "task" && idIn(task.event, "id") && stateOf(task), "the agent answered with an error");
      // The answer is then the whole task, or whoever drops a chunk would choose what is shown.
      if (!view.closing) events.push({ ...task, event: without(task.event, "history"), fetched: task.event });
      return unlessAmbiguous(
        () => view.complete(task),
        (error) => mismatch(error.message),
      );
    };
    return unlessAmbiguous(read, (error) => ["PARTIAL_VIEW", `the whole task is needed, but ${error.message}`]);
  }
}

/**
 * The verdict on the first reply that is refused, or else on the answer. Its findings hold that reply's `events`.
 * `request` is from `readRequest`. A reply is `{status, contentType, text, fetched}`.
 */
export async function checkExchange(request, replies, trust) {
  const exchange = new Exchange(request, replies, trust);
  const verdict = await verdictOn(exchange);
  const { events = [], reply } = exchange.turn ?? {};
  const earlier = replies.slice(0, Math.max(0, replies.indexOf(reply)));
  const beside = earlier.map(({ text }) => ({ path: "an earlier reply", text }));
  Object.assign(verdict.findings, { events, request, beside, checked: exchange.checked });
  return verdict;
}

async function verdictOn(exchange) {
  try {
    const verdict = await exchange.follow();
    if (exchange.unread.size) verdict.refuse("AMBIGUOUS_TASK", "the file holds a reply that the call had no need of");
    return verdict;
  } catch (error) {
    if (error instanceof Refused) return error.verdict;
    const verdict = await unchecked(error, exchange.trust);
    verdict.findings.isUnfoldable = error instanceof Malformed;
    return verdict;
  }
}
