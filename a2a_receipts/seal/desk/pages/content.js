// An action's whole content, exactly as it will run.

import { el, note, section, spans } from "./dom.js";
import { counted } from "./words.js";

function token([role, pieces]) {
  // A value's later lines stay in its own box, where they cannot pass for other members.
  const boxed = pieces.some(([kind]) => kind === "break") ? ".boxed" : "";
  return el(`span.${role}${boxed}`, spans(pieces));
}

export function content(lines) {
  const box = el("div.card.action");
  for (const [depth, tokens] of lines) {
    const line = el("div", tokens.map(token));
    line.style.setProperty("--depth", depth);
    box.append(line);
  }
  return section(
    ["Exactly what is asked ", el("span.soft", counted(lines.length, "line"))],
    box.querySelector(".escape") &&
      note("warn", "It holds invisible or direction-changing characters, or odd spacing. Each is shown in a box."),
    box,
    box.querySelector(".beyond-ascii") && el("p.soft", "A character with dots under it is outside the basic Latin set, and may only look like another."),
  );
}
