// A verdict, with the numbered checks that led to it.
import { Malformed } from "./json.mjs";

export class Stop extends Error {
  constructor(reason, detail, result = "INVALID") {
    super(detail);
    Object.assign(this, { reason, result });
  }
}

/** An error that is no sign of tampering, with the code of what to do about it. */
export const advising = (advice, error) => Object.assign(error, { advice });

export class Verdict {
  result = "INVALID";
  reason = "MALFORMED";
  detail = "";
  accepted = false;
  refusals = [];
  not_checked = [];
  checks = [];
  #findings = {};

  constructor(names) {
    this.expect(...names);
  }

  /** What the checks met on their way, for `explained`. It is no part of the verdict's JSON. */
  get findings() {
    return this.#findings;
  }

  /** Lists checks that `run` has yet to reach. */
  expect(...names) {
    this.checks.push(...names.map((name) => ({ name, state: "skipped" })));
  }

  /** `steps` calls its argument after each check that passes, and throws at the first that does not. */
  async run(reason, steps) {
    let next = 0;
    try {
      const detail = await steps((state = "passed") => (this.checks[next++].state = state));
      Object.assign(this, { result: "VALID", reason, detail, accepted: !this.refusals.length });
    } catch (error) {
      if (!(error instanceof Stop || error instanceof Malformed)) throw error;
      const stop = error instanceof Stop ? error : new Stop("MALFORMED", error.message);
      Object.assign(this, { result: stop.result, reason: stop.reason, detail: stop.message, refusals: [] });
      this.#findings.advice = error.advice;
      this.checks[next].state = stop.result === "INVALID" ? "failed" : "unknown";
    }
    return this;
  }

  refuse(code, detail) {
    this.refusals.push({ code, detail });
    this.accepted = false;
  }

  /** Lists a further check, and refuses with its `[code, detail]` problems. */
  demand(name, problems) {
    this.checks.push({ name, state: problems.length ? "refused" : "passed" });
    for (const problem of problems) this.refuse(...problem);
  }
}

/** Stops unless the answer of `signatureFits` is yes. */
export function demandSignature(fits, algorithm) {
  if (fits === null) {
    throw new Stop("ALGORITHM_UNAVAILABLE", `this platform's WebCrypto lacks ${algorithm}`, "NOT_CHECKED");
  }
  if (!fits) throw new Stop("BAD_SIGNATURE", "the signature does not fit the content and the key");
}
