// Calls to the desk.

const PATIENCE_MS = 15000; // Longer than the desk waits for a sign-on provider, so that it can say what is wrong.
const UNREACHABLE = "UNREACHABLE";
let clockOffset = 0;

/** Seconds, by the desk's clock. This device's own may be wrong. */
export const now = () => (Date.now() + clockOffset) / 1000;

export const isOutage = (error) => error.code === UNREACHABLE || error.status >= 500;

export async function api(path, body = {}) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response, reply;
  try {
    response = await fetch(`/api/${path}`, { ...request, signal: AbortSignal.timeout(PATIENCE_MS) });
    reply = await response.json();
  } catch {
    const message = navigator.onLine ? "The desk cannot be reached." : "You are offline.";
    throw Object.assign(new Error(message), { code: UNREACHABLE });
  }
  if (reply.now) clockOffset = reply.now * 1000 - Date.now();
  if (!response.ok) throw Object.assign(new Error(reply.error), { code: reply.code, status: response.status });
  return reply;
}
