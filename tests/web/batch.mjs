// Gives the module's verdicts on a batch of jobs: node batch.mjs MODULE < jobs. Texts come in base64.
import { readFileSync } from "node:fs";

const module = await import(process.argv[2]);
const bytes = (text) => Buffer.from(text, "base64");
const verdicts = [];
// After a job's number of `signatures`, this platform lacks the algorithm.
let signaturesLeft;
const importKey = crypto.subtle.importKey.bind(crypto.subtle);
crypto.subtle.importKey = (...given) =>
  signaturesLeft-- > 0 ? importKey(...given) : Promise.reject(new DOMException("", "NotSupportedError"));

for (const { kind, text, action, options, signatures } of JSON.parse(readFileSync(0, "utf8"))) {
  signaturesLeft = signatures ?? Infinity;
  const verifiers = { receipt: "verifyReceipt", task: "verifyTask", bundle: "verifyBundle", file: "verifyFile" };
  const verify = module[verifiers[kind]];
  const verdict = await (
    verify ? verify(bytes(text), options) : module.verifySeal(bytes(text), bytes(action), options)
  ).catch((error) => {
    if (kind === "file" && error instanceof module.UsageError)
      return { error: error.message, exit_code: 2, verdicts: [] };
    throw error;
  });
  verdicts.push({
    ...verdict,
    lacked: signaturesLeft < 0,
    kindOf: module.kindOf(bytes(text)),
    sorted: { ...module.sortFile(bytes(text)), text: null },
  });
}
console.log(JSON.stringify(verdicts));
