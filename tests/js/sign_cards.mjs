// Signs each card on standard input with the official JS SDK, and prints it as the SDK's server would serve it.
import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import { AgentCard, generateAgentCardSignature } from "@a2a-js/sdk";

const signed = JSON.parse(readFileSync(0, "utf8")).map(({ card, pem, header }) =>
  generateAgentCardSignature(createPrivateKey(pem), header)(AgentCard.fromJSON(card)),
);
console.log(JSON.stringify(await Promise.all(signed)));
