// The files that the person gave: reading, sorting and listing them.
import { sha256, toHex, utf8 } from "./bytes.mjs";
import { MAX_INPUT_BYTES } from "./json.mjs";
import { actionButton, element } from "./page_text.mjs";
import { sortFile, verifyFile } from "./verifier.mjs";

const MAX_HELD_FILES = 500;
const ROLE_WORDS = {
  evidence: "Evidence",
  seal: "Evidence",
  documents: "Signer's keys",
  checkpoint: "To compare with",
  request: "To compare with",
  action: "Used only as a Seal's action",
  other: "Not read",
};

/** Each is `{name, size, ready}`. Once `ready` has settled it has a `role`, and a `problem` if it cannot serve. */
export const heldFiles = [];

export const isJudged = ({ role }) => role === "evidence" || role === "seal";
const fingerprintOf = async (bytes) => crypto.subtle && toHex(await sha256(bytes));

/** Any receipt can be edited to look like a checkpoint. One whose signature fails is judged, and is compared with nothing. */
async function isBrokenCheckpoint({ role, content }) {
  const { verdicts = [] } = role === "checkpoint" ? await verifyFile(content) : {};
  return verdicts.some(({ result, receipt }) => result === "INVALID" && !receipt);
}

/** Pasted text, in the shape of a file. Its field decides its role. */
export async function pastedFile(name, text, role) {
  const sorted = role === "evidence" ? sortFile(text) : {};
  return { ...sorted, name, content: text, text, role: sorted.role === "seal" ? "seal" : role, sha256: await fingerprintOf(utf8(text)) };
}

async function readHeld(file, chosenAs) {
  const content = new Uint8Array(await file.arrayBuffer());
  const read = { ...sortFile(content), content, sha256: await fingerprintOf(content) };
  if (await isBrokenCheckpoint(read)) Object.assign(read, { role: "evidence", form: "broken", advice: "Its signature does not hold." });
  if (chosenAs === "action" && read.text !== null) return { ...read, role: "action" };
  // Going on without a file that was meant to limit trust could accept what it would have refused.
  const isUnusable = read.role !== chosenAs;
  return chosenAs && isUnusable ? { ...read, role: "other", problem: `it is not the ${chosenAs === "documents" ? "DID document" : chosenAs} that you chose it as. ${read.advice ?? ""}`.trim() } : read;
}

/** `chosenAs` is the role of the button that was used, if any. `onRead` is called as each file's role becomes known. */
export function holdFiles(files, chosenAs, onRead) {
  for (const file of files) {
    if (heldFiles.length > MAX_HELD_FILES) return;
    const held = { name: file.name, size: file.size };
    const bytesHeld = heldFiles.reduce((sum, each) => sum + (each.problem ? 0 : each.size), 0);
    if (heldFiles.length === MAX_HELD_FILES) held.problem = `the page takes ${MAX_HELD_FILES} files, so this one and any after it were not read`;
    if (bytesHeld + file.size > MAX_INPUT_BYTES) held.problem = "with this file, the files are larger than 128 MiB";
    const reading = held.problem ? Promise.resolve({ role: "other" }) : readHeld(file, chosenAs);
    held.ready = reading
      .catch(() => ({ role: "other", problem: "it could not be read. If it is a folder, give the files in it" }))
      .then((read) => {
        if (!heldFiles.includes(held)) return;
        const twin = heldFiles.find((each) => read.sha256 && each.sha256 === read.sha256 && each.name === held.name);
        if (twin) releaseFile(twin);
        onRead(Object.assign(held, read));
      });
    heldFiles.push(held);
  }
}

export const releaseFile = (held) => heldFiles.splice(heldFiles.indexOf(held), 1);

export function fileDescription({ role, what, dids, problem }) {
  if (!role) return "Reading…";
  if (problem) return "Cannot be used";
  if (isJudged({ role }) && what) return what[0].toUpperCase() + what.slice(1);
  return [ROLE_WORDS[role], role === "documents" && dids?.length ? dids.join(", ") : what].filter(Boolean).join(": ");
}

export const fileRows = (onRemove) =>
  heldFiles.map((held, place) => {
    const remove = actionButton("quiet", ["Remove", element("span", "unseen", ` ${held.name}`)], () => onRemove(held, place));
    return element("li", "", element("div", "", element("b", "", held.name), element("small", "", fileDescription(held))), remove);
  });
