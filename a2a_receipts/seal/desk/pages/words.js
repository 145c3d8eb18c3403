// Numbers and times, in words.

import { now } from "./api.js";

const format = (style) => (seconds) => new Date(seconds * 1000).toLocaleString([], style);
export const when = format({ dateStyle: "medium", timeStyle: "short" });
export const exactly = format({ dateStyle: "medium", timeStyle: "long" });
export const clock = format({ timeStyle: "short" });

export const counted = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;

export function expiry(seconds) {
  const minutes = Math.floor((seconds - now()) / 60);
  if (minutes < 1) return "Expires within a minute";
  if (minutes < 120) return `Expires in ${counted(minutes, "minute")}`;
  return minutes < 48 * 60 ? `Expires in ${Math.floor(minutes / 60)} hours` : `Expires on ${when(seconds)}`;
}
