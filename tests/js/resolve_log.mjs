// Resolves the did:webvh log in the named file with didwebvh-ts, optionally at a time, and prints the result.
import { createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";
import { resolveDIDFromLog } from "didwebvh-ts";

const [path, time] = process.argv.slice(2);
const log = readFileSync(path, "utf8").trim().split("\n").map((line) => JSON.parse(line));
const verifier = {
  async verify(signature, message, publicKey) {
    const jwk = { kty: "OKP", crv: "Ed25519", x: Buffer.from(publicKey).toString("base64url") };
    return verify(null, message, createPublicKey({ key: jwk, format: "jwk" }), signature);
  },
};
console.log(JSON.stringify(await resolveDIDFromLog(log, { verifier, ...(time && { versionTime: new Date(time) }) })));
