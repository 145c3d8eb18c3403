// Rows that stay live and never move from under a click.
//
// While a person may be aiming at a row, every row keeps its place and its height. One that has left is only marked, a
// new one goes to the end or waits, and so does a change that needs more or less room.

import { el, patchChildren } from "./dom.js";
import { main } from "./screen.js";

const NO_POINTER = matchMedia("(hover: none)"); // A finger gives no warning.

export class LiveRows {
  node = el("ul.rows");
  #shown = new Map();

  get inUse() {
    const aiming = NO_POINTER.matches || main.matches(":hover") || this.node.contains(document.activeElement);
    return aiming && this.#shown.size > 0 && !document.hidden;
  }

  /** Shows exactly these rows, a Map of key to <li>, in their order. */
  arrange(fresh) {
    const focused = this.node.contains(document.activeElement) && document.activeElement;
    for (const [key, row] of this.#shown) {
      if (fresh.has(key)) continue;
      row.remove();
      this.#shown.delete(key);
    }
    [...fresh].forEach(([key, row], index) => {
      const shown = this.#shown.get(key) ?? row;
      if (shown !== row) patchChildren(shown, row);
      delete shown.dataset.gone;
      if (this.node.children[index] !== shown) this.node.insertBefore(shown, this.node.children[index]);
      this.#shown.set(key, shown);
    });
    if (focused) (focused.isConnected ? focused : main).focus({ preventScroll: true });
  }

  /** Shows what it can without moving a row. Gives how many new rows wait, and whether anything else does. */
  updateInPlace(fresh, { appending, goneLabel }) {
    let [unseen, behind] = [0, false];
    for (const [key, shown] of this.#shown) {
      if (fresh.has(key)) delete shown.dataset.gone;
      else shown.dataset.gone = goneLabel;
      if (fresh.has(key) && fitsInPlaceOf(shown, fresh.get(key))) patchChildren(shown, fresh.get(key));
      else behind = true;
    }
    for (const [key, row] of fresh) {
      if (this.#shown.has(key)) continue;
      if (appending) this.#shown.set(key, this.node.appendChild(row));
      else unseen += 1;
    }
    return { unseen, behind };
  }
}

function fitsInPlaceOf(shown, fresh) {
  if (shown.textContent === fresh.textContent) return true;
  shown.after(fresh);
  const fits = fresh.offsetHeight === shown.offsetHeight;
  fresh.remove();
  return fits;
}
