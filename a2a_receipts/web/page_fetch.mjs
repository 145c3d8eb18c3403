// The page's only request: a did:web's document, when the person asks for it.
import { MAX_DOCUMENT_BYTES, didWebUrl } from "./did.mjs";
import { parseJson, textOf } from "./json.mjs";

const FETCH_MS = 10_000;
const MAX_URL_CHARACTERS = 500; // a button must show the whole of it

export const isFetchable = (did) => didWebUrl(did)?.length <= MAX_URL_CHARACTERS;

export async function fetchDocument(did) {
  const quiet = { redirect: "error", credentials: "omit", referrerPolicy: "no-referrer", cache: "no-store" };
  const response = await fetch(didWebUrl(did), { ...quiet, signal: AbortSignal.timeout(FETCH_MS) });
  if (response.status !== 200) throw new Error(`the server answered ${response.status}`);
  const [stream, body] = [response.body.getReader(), new Uint8Array(MAX_DOCUMENT_BYTES)];
  let size = 0;
  for (let chunk; (chunk = (await stream.read()).value); size += chunk.length) {
    if (size + chunk.length > body.length) {
      await stream.cancel();
      throw new Error("the document is too large");
    }
    body.set(chunk, size);
  }
  const text = textOf(body.subarray(0, size), MAX_DOCUMENT_BYTES);
  if (parseJson(text, MAX_DOCUMENT_BYTES)?.id !== did) throw new Error("the document is not that DID's");
  return text.replace(/^\ufeff/, "");
}
