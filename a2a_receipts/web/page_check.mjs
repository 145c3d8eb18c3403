// From the files and the trust that were given to the items of a report.
import { isJudged } from "./page_files.mjs";
import { explained } from "./standing.mjs";
import { UsageError, readTrust } from "./trust.mjs";
import { verifyFile, verifyReceipt, verifySeal, verifyTask } from "./verifier.mjs";

const withRole = (files, role) => files.filter((each) => each.role === role);

function joinedTexts(files) {
  const texts = files.map(({ text }) => text.replace(/^\ufeff/, "").trim());
  return texts.length > 1 ? `[${texts.map((text) => text.replace(/^\[([^]+)\]$/, "$1"))}]` : texts[0];
}

function onlyText(files, role) {
  const given = withRole(files, role);
  if (given.length > 1) throw new UsageError(`Give one ${role} at a time. Remove all but one of: ${given.map(({ name }) => name).join(", ")}.`);
  return given[0]?.text;
}

/** The options that follow from the files. */
export const optionsFromFiles = (files) => ({
  didDocuments: joinedTexts(withRole(files, "documents")),
  checkpoints: joinedTexts(withRole(files, "checkpoint")),
  request: onlyText(files, "request"),
  action: withRole(files, "seal").length ? onlyText(files, "action") : undefined,
});

/** A line is a DID and its keys, for receipts, or a key alone, for Seals. */
export function optionsFromKeys(lines, files) {
  const options = { sealKeys: [] };
  for (const line of lines) {
    const [first, ...keys] = line.split(/\s+/);
    if (keys.length) {
      options.trustedKeys ??= Object.create(null);
      (options.trustedKeys[first] ??= []).push(...keys);
    } else if (withRole(files, "evidence").length) {
      throw new UsageError("A trusted key for receipts stands after its signer's DID and a space.");
    } else options.sealKeys.push(first);
  }
  return options;
}

async function itemsOfFile({ name, role, content }, { action, ...options }) {
  if (role === "seal" && action === undefined) {
    const error = "This is a Seal: a signed approval of one action. Add the file of that action, or paste it.";
    return [{ name, standing: "needs", title: "Something more is needed", error }];
  }
  const { error, verdicts, not_checked: notChecked } = await verifyFile(content, role === "seal" ? { ...options, action } : options);
  if (error) return [{ name, standing: "none", title: "Not a file that this page reads", error }];
  return verdicts.map((verdict) => ({ name: verdict.place ? `${name}, ${verdict.place}` : name, standing: verdict.standing, verdict, action, notChecked }));
}

/** An item for each verdict, and for each file that serves no purpose. */
export async function itemsOfFiles(files, options) {
  const items = [];
  for (const file of files) {
    if (isJudged(file)) items.push(await itemsOfFile(file, options));
    else if (file.role === "other" || (file.role === "action" && options.action === undefined)) {
      items.push({ name: file.name, standing: "none", title: "Not a file that this page reads", error: file.advice ?? "This is no evidence" });
    }
  }
  return items.flat();
}

/** A vector says what it is to be read as. Sorted by its content, an array around a receipt would pass as a list. */
export async function itemOfExample(kind, text, action, options) {
  const checking = kind === "seal" ? verifySeal(text, action, options) : (kind === "task" ? verifyTask : verifyReceipt)(text, options);
  const verdict = Object.assign(await explained(await checking, readTrust(options)), { form: kind });
  return { standing: verdict.standing, verdict, action, notChecked: [] };
}
