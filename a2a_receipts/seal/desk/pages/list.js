// A page that holds one of the desk's lists.

import { api } from "./api.js";
import { button } from "./controls.js";
import { el, link, patchChildren, withAttributes } from "./dom.js";
import { LiveRows } from "./rows.js";
import { counted } from "./words.js";

function address(page) {
  const query = new URLSearchParams(location.search);
  query.set("page", page);
  return `?${query}`;
}

const emptyState = (heading, ...words) => el("div.empty", el("h2", heading), el("p", words));

function belowTheRows({ rows, more, pages, total }, page, empty) {
  if (!rows.length && total) {
    return emptyState(`There is no page ${page + 1}`, `This list has ${counted(pages, "page")}. `, link(address(0), "Go to the first page"));
  }
  if (!rows.length) return emptyState(...empty);
  if (pages === 1) return null;
  const steps = [page > 0 && link(address(page - 1), "Previous"), `Page ${page + 1} of ${pages}`, more && link(address(page + 1), "Next")];
  return withAttributes(el("nav.pager", steps.map((step) => el("span", step))), { "aria-label": "Pages" });
}

/** `row` draws a row's content, and `key` tells rows apart. In a `queue`, new rows belong at the end. */
export async function listPage({ name, title, intro, tabs, only, empty, row, key, queue }) {
  const asked = Number(new URLSearchParams(location.search).get("page"));
  const page = Number.isInteger(asked) && asked > 0 ? Math.min(asked, 999999) : 0;
  const [rows, below] = [new LiveRows(), el("div")];
  const catchUp = button("button.small", "", async () => show(await load(), false));
  const load = () => api("list", { name, page, only });

  function show(reply, inPlace) {
    const fresh = new Map();
    for (const each of reply.rows) {
      let unique = key(each);
      while (fresh.has(unique)) unique += "+";
      fresh.set(unique, el("li", row(each)));
    }
    if (!inPlace) {
      rows.arrange(fresh);
      patchChildren(below, el("div", belowTheRows(reply, page, empty)));
      catchUp.hidden = true;
      return;
    }
    const whole = queue && reply.pages === 1 && page === 0;
    const { unseen, behind } = rows.updateInPlace(fresh, { appending: whole, goneLabel: whole ? "No longer waiting" : "No longer on this page" });
    catchUp.textContent = unseen ? `Show ${unseen} new` : "Update list";
    catchUp.hidden = !unseen && !behind && Boolean(below.firstChild) === reply.pages > 1;
  }

  show(await load(), false);
  const unknown = emptyState("Not connected", "Something may have arrived. This list fills again when the desk answers.");
  unknown.classList.add("while-stale");
  return {
    title,
    nodes: [el("div.heading", el("h1", title), catchUp), el("p.intro", intro), tabs, rows.node, below, unknown],
    refresh: async (expected) => show(await load(), rows.inUse && !expected),
  };
}
