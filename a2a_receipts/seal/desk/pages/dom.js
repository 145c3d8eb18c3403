// Building blocks. Everything is built from text nodes; the content security policy forbids parsing markup.

/** el("p.soft", ...children). A child that is false, null, 0 or empty is left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

export function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// Text from outside comes as pieces, each [kind, text], in which the desk has marked whatever the eye would miss.
const piece = ([kind, text]) => (kind === "plain" ? text : el(`span.${kind}`, kind === "break" ? "\n" : text));
export const spans = (pieces) => pieces.map(piece);
export const text = (pieces) => el("span.text", spans(pieces));

export const link = (href, ...children) => withAttributes(el("a", children), { href });
export const badge = (tone, words) => el(`span.badge.${tone}`, words);
export const note = (tone, ...children) => el(`p.note.${tone}`, children);
export const section = (title, ...children) => el("section", el("h2", title), children);
export const technical = (rows) => el("details", el("summary", "Technical details"), facts(rows));

/** A list of [name, value]. A row without a value is left out. */
export const facts = (rows, spec = "dl.facts") =>
  el(spec, rows.map(([name, value]) => value && el("div", el("dt", name), el("dd", value))));

function patch(shown, fresh) {
  const alike = shown.nodeName === "DETAILS" ? fresh.nodeName === "DETAILS" : shown.cloneNode().isEqualNode(fresh.cloneNode());
  if (alike) patchChildren(shown, fresh);
  else shown.replaceWith(fresh);
}

/** Gives `shown` the children of `fresh`, and leaves alone what is right: so focus, selection and open details last. */
export function patchChildren(shown, fresh) {
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((child, index) => (index < before.length ? patch(before[index], child) : shown.append(child)));
  for (const child of before.slice(after.length)) child.remove();
}
