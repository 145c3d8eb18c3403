// The report for a case file: what was checked, when and on what trust, on paper or as a file of its own.
import { didWebUrl } from "./did.mjs";
import { fileDescription } from "./page_files.mjs";
import { element, factList, titledCard } from "./page_text.mjs";
import { timeWords } from "./page_words.mjs";

const recordList = (rows) => rows.length > 0 && element("ul", "", rows.map((row) => element("li", "", row)));

function trustGiven({ trustedIssuers, didDocuments, trustBundleDocuments, keyDids = [], dialect }, keys, fetched) {
  return [
    trustedIssuers ? trustedIssuers.map((did) => ["Expected signer: ", element("code", "", did)]) : ["No particular signer was required."],
    didDocuments ? ["The DID documents listed above."] : [],
    keys.map((key) => ["Trusted key: ", element("code", "", key)]),
    fetched.map((did) => ["The DID document fetched from ", element("code", "", didWebUrl(did))]),
    keyDids.map((did) => ["The key that is spelled out in ", element("code", "", did)]),
    trustBundleDocuments ? ["The DID documents inside the evidence, which its maker could have written."] : [],
    dialect ? [`Tasks were read in the dialect ${dialect}.`] : [],
  ].flat();
}

/** `trust` is `{options, keys, fetched}`, or null for an example. */
export function recordCard(files, trust) {
  const file = (each) => [element("b", "", each.name), element("small", "", fileDescription(each)), each.sha256 && element("code", "", `SHA-256 ${each.sha256}`)];
  const facts = factList([
    ["Checked on", `${timeWords(new Date().toISOString())}, by this computer's clock`],
    ["Files", recordList(files.map(file))],
    ["Trust given", trust ? recordList(trustGiven(trust.options, trust.keys, trust.fetched)) : "The example's own public test keys."],
  ]);
  const caveat = element("p", "soft", "This report is not itself signed. Keep the files with it, so that anyone can check them again.");
  return Object.assign(element("div", "", titledCard("Record of this check", facts, caveat)), { id: "record" });
}

/** Paper shows what was folded away. The function that is returned folds it again. */
export function unfoldAll(root) {
  const closed = [...root.querySelectorAll("details:not([open])")];
  for (const each of closed) each.open = true;
  return () => closed.forEach((each) => (each.open = false));
}

/** A copy of the verdict as it stands. Its policy allows the page's style, and nothing else. */
export function saveReport() {
  const copy = (selector) => document.querySelector(selector).cloneNode(true);
  const policy = copy("meta[http-equiv]");
  policy.content = `default-src 'none'; ${/style-src '[^']+'/.exec(policy.content)[0]}; base-uri 'none'; form-action 'none'`;
  const title = "Receipt verification report";
  const head = element("head", "", copy("meta[charset]"), policy, ["viewport", "color-scheme"].map((name) => copy(`meta[name=${name}]`)), element("title", "", title), copy("style"));
  const main = element("main", "", element("h2", "unseen", "Verdict"), copy("#headline"), copy("#findings"));
  for (const offer of main.querySelectorAll(".offer")) offer.remove();
  unfoldAll(main);
  const body = element("body", "saved", element("header", "", element("div", "bar", element("h1", "", title))), main, copy("footer"));
  const page = Object.assign(element("html", "", head, body), { lang: "en" });
  const href = URL.createObjectURL(new Blob(["<!doctype html>\n", page.outerHTML], { type: "text/html" }));
  const download = `receipt-report-${new Date().toISOString().slice(0, 19).replaceAll(":", "")}Z.html`;
  Object.assign(element("a", ""), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
