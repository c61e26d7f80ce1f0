// The server's routes. Paths are relative, so that the console works behind a proxy's path prefix.

const POLL_TIMEOUT_MS = 5_000;
const TIMEOUT_MS = 60_000;

/** The server's own refusal, as opposed to silence or a proxy's error page. */
export class Refusal extends Error {
  constructor(status, detail) {
    super(Array.isArray(detail) ? detail.map(describeFault).join("; ") : detail);
    this.status = status;
  }
}

function describeFault({ loc, msg }) {
  const place = loc.slice(1).map((step) => (typeof step === "number" ? `[${step}]` : `.${step}`));
  return place.length ? `${place.join("").replace(/^\./, "")}: ${msg}` : msg;
}

async function call(path, timeoutMs, options = {}) {
  const reply = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(timeoutMs), ...options }).catch(() =>
    Promise.reject(new Error("The server does not answer.")),
  );
  if (reply.ok) return reply;
  const { detail } = await reply.json().catch(() => ({}));
  throw detail ? new Refusal(reply.status, detail) : new Error(`The server does not answer (HTTP ${reply.status}).`);
}

export const getMetrics = async () => (await call("metrics", POLL_TIMEOUT_MS)).text();

/** `{ model }`, or `{ reason }` while there is none. */
export async function getModel() {
  try {
    return { model: await (await call("model", POLL_TIMEOUT_MS)).json() };
  } catch (error) {
    if (error.status === 503) return { reason: error.message };
    throw error;
  }
}

export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const reply = await call(path, TIMEOUT_MS, { method: "POST", headers, body: JSON.stringify(body) });
  return { ...(await reply.json()), catalog: reply.headers.get("X-Catalog-Version") };
}

export async function getSimilar(query, token) {
  // A header holds one byte for each character, and the server expects the token's UTF-8.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  return (await call(`similar?${new URLSearchParams(query)}`, TIMEOUT_MS, { headers })).json();
}
