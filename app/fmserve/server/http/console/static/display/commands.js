// Commands that work as they are shown. The server quotes the store, and names and versions need no quotes.

import { element } from "./dom.js";

/** `series` is `{ name }` or `{ catalog: true }`. */
export function command(words, store, { name = "default", catalog = false } = {}) {
  const flag = catalog ? "--catalog" : name !== "default" && `--name ${name}`;
  const code = element("code.command", ["fmserve", words, flag, store.option].filter(Boolean).join(" "));
  const hidesPassword = store.option === "--store STORE";
  return element("span", code, hidesPassword && ` (STORE is ${store.name}, with its password)`);
}
