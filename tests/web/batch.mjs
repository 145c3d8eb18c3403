// Gives the module's verdicts on a batch of jobs: node batch.mjs MODULE < jobs. Texts come in base64.
import { readFileSync } from "node:fs";

const module = await import(process.argv[2]);
const bytes = (text) => Buffer.from(text, "base64");
const verdicts = [];
for (const { kind, text, action, options } of JSON.parse(readFileSync(0, "utf8"))) {
  const verify = { receipt: module.verifyReceipt, task: module.verifyTask, bundle: module.verifyBundle }[kind];
  const verdict = await (verify
    ? verify(bytes(text), options)
    : module.verifySeal(bytes(text), bytes(action), options));
  verdicts.push({ ...verdict, kindOf: module.kindOf(bytes(text)) });
}
console.log(JSON.stringify(verdicts));
