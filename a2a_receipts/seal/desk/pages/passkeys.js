// A call to the desk that takes a passkey's answer.

import { api } from "./api.js";

const PROBLEMS = {
  NotAllowedError: "The passkey was not used, or could not verify you. Nothing was done.",
  InvalidStateError: "This device already holds the passkey of an approver in this tenant, and cannot stand for a second person.",
};

const toBytes = (coded) => Uint8Array.from(atob(coded.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const toText = (buffer) =>
  btoa(String.fromCharCode(...new Uint8Array(buffer))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

async function answer(options) {
  options.challenge = toBytes(options.challenge);
  for (const each of [options.user ?? [], options.allowCredentials ?? options.excludeCredentials ?? []].flat()) each.id = toBytes(each.id);
  const made = await navigator.credentials[options.user ? "create" : "get"]({ publicKey: options }).catch((error) => {
    throw new Error(PROBLEMS[error.name] ?? error.message);
  });
  const response = { transports: made.response.getTransports?.() };
  for (const name of ["clientDataJSON", "attestationObject", "authenticatorData", "signature", "userHandle"]) {
    if (made.response[name]) response[name] = toText(made.response[name]);
  }
  return { id: made.id, rawId: toText(made.rawId), type: made.type, response };
}

export async function withPasskey(path, body = {}) {
  if (!window.PublicKeyCredential) throw new Error("This browser has no passkeys.");
  const { options } = await api(`${path}/options`, body);
  return api(path, { ...body, credential: await answer(options) });
}
