// An event stream that was saved by itself. It is followed by the same code as the replies in an evidence file.
import { checkExchange } from "./exchange.mjs";
import { isObject } from "./json.mjs";
import { insist, unlessAmbiguous } from "./parts.mjs";
import { checkReceipt } from "./receipt.mjs";
import { framesIn, isKeepAlive, parseTraffic } from "./replies.mjs";
import { dialectOfStream } from "./saved.mjs";
import { Stop, advising } from "./verdict.mjs";

const STREAM_CHECK = "The receipt is for exactly the events of this stream";
const OWN_LINE = /^(|(data|event|id|retry)(:.*)?|:.*)$/s;

/** A live reader skips a field that it does not know. Whoever opens the file would read it. */
function linesBeside({ text, line }) {
  const lines = text.split(/\r\n|\r|\n/);
  const stray = lines.findIndex((each) => !OWN_LINE.test(each));
  insist(stray < 0, `there is text that is neither an event's field nor a comment on line ${line + stray}`);
  return lines.filter((each) => /^(id|event)?:\s*\S/.test(each)).map((text) => ({ path: "a line of the stream", text }));
}

async function follow(body, isJsonLines, trust) {
  const reply = { status: 200, contentType: isJsonLines ? "application/jsonl" : "text/event-stream", text: body.text };
  const beside = isJsonLines ? [] : linesBeside(body);
  const frames = [...framesIn(reply)];
  const valueOf = ({ data }) => unlessAmbiguous(() => parseTraffic(data), () => undefined);
  const values = await Promise.all(frames.filter((each) => !isKeepAlive(each)).map(valueOf));
  const dialect = trust.dialect ?? dialectOfStream(values.filter(isObject));
  const verdict = await checkExchange({ taskId: "", dialect, streams: true, isSaved: true }, [reply], trust);
  if (verdict.reason === "MALFORMED" && values.indexOf(undefined) === values.length - 1 && !/[\r\n]$/.test(body.text) && !verdict.findings.hasEnded) {
    throw advising("CUT_SHORT", new Stop("NO_RECEIPT", "the stream ends in the middle of an event"));
  }
  verdict.findings.beside = [...beside, ...frames.filter(isKeepAlive).map(({ data }) => ({ path: "a keep-alive event", text: data }))];
  if (verdict.findings.beside.length) verdict.not_checked.push("the stream's comments, keep-alives, and the ids and names of its events");
  return verdict;
}

export async function checkStream({ body, isJsonLines }, trust) {
  const verdict = await follow(body, isJsonLines, trust).catch((error) =>
    checkReceipt(() => {
      throw error;
    }, trust),
  );
  const isCompared = verdict.result === "VALID" && verdict.kind;
  verdict.checks.push({ name: STREAM_CHECK, state: !isCompared ? "skipped" : verdict.accepted ? "passed" : "refused" });
  if (verdict.accepted && verdict.kind === "pause") verdict.refuse("NOT_FINISHED", "the task waits for its caller");
  return verdict;
}
