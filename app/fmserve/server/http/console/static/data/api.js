// The server's routes. Paths are relative, so that the console works behind a proxy's path prefix.

import { writeJson } from "./json.js";

const POLL_TIMEOUT_MS = 5_000;
const TIMEOUT_MS = 60_000;

/** Kept nowhere else, so they are gone with the page. */
export const tokens = { server: "", admin: "" };

/** The server's own refusal, as opposed to silence or a proxy's error page. */
export class Refusal extends Error {
  constructor(status, body) {
    const { loc = [], msg = body.detail } = Array.isArray(body.detail) ? body.detail[0] : {};
    const place = loc.slice(1);
    const path = place.map((step) => (typeof step === "number" ? `[${step}]` : `.${step}`)).join("");
    super(path ? `${path.replace(/^\./, "")}: ${msg}` : msg);
    Object.assign(this, { status, body, place, cause: msg });
  }
}

async function call(path, { timeoutMs = TIMEOUT_MS, token = tokens.server, body } = {}) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  // A header holds one byte for each character, and the server expects the token's UTF-8.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const method = body ? "POST" : "GET";
  const reply = await fetch(path, {
    method,
    headers,
    body,
    cache: "no-store",
    signal: AbortSignal.timeout(timeoutMs),
  }).catch(() => Promise.reject(new Error("The server does not answer.")));
  if (reply.ok) return reply;
  const refusal = await reply.json().catch(() => null);
  if (refusal?.detail) throw new Refusal(reply.status, refusal);
  throw new Error(`The server does not answer (HTTP ${reply.status}).`);
}

const withQuery = (path, query) => `${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;

export const getMetrics = async () => (await call("metrics", { timeoutMs: POLL_TIMEOUT_MS })).text();

/** While nothing is served, the reply has no `version`, and its `detail` says why. */
export async function getModel(query = {}) {
  try {
    return await (await call(withQuery("model", query), { timeoutMs: POLL_TIMEOUT_MS })).json();
  } catch (error) {
    if (error.body?.store) return error.body;
    throw error;
  }
}

export const post = (path, body) => postText(path, writeJson(body));

export async function postText(path, body) {
  const reply = await call(path, { body });
  return { ...(await reply.json()), catalog: reply.headers.get("X-Catalog-Version") };
}

export async function getSimilar(query) {
  return (await call(withQuery("similar", query), { token: tokens.admin || tokens.server })).json();
}
