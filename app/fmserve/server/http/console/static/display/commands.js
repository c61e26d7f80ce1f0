// Every command that the console offers. Each is offered only if the store, as the server last read it, would take it,
// and comes with all else that it ends. The server quotes the store, and names and versions need no quotes.

import { element } from "./dom.js";

function offer(purpose, store, words, ...remarks) {
  const code = element("code.command", ["fmserve", ...words, store.option].filter(Boolean).join(" "));
  const password = store.option === "--store STORE" && `STORE is ${store.name}, with its password.`;
  const remark = [...remarks, password].filter(Boolean).join(" ");
  return element("span.offer", `To ${purpose}: `, code, remark && ` ${remark}`);
}

export const tryDemo = (store) => !store.generation && offer("try the demo", store, ["demo"]);

export function publishCatalog(store) {
  const isOpen = store.catalogs && !store.catalogs.live && !store.catalogs.held;
  return isOpen && offer("publish one", store, ["catalog ADS --id COLUMN"]);
}

export const publishFirst = (store) => offer("publish a model", store, ["publish MODEL"]);

/** The commands for one model, or for the catalog. Each method gives an element, or false. */
export class Commands {
  #store;
  #stored;
  #flag;

  constructor(store, stored, flag) {
    [this.#store, this.#stored, this.#flag] = [store, stored ?? null, flag];
  }

  static ofModel({ store, models }, name) {
    return new Commands(store, models[name]?.stored, name !== "default" && `--name ${name}`);
  }

  static ofCatalog({ store }) {
    return new Commands(store, store.catalogs, "--catalog");
  }

  activate(purpose, version) {
    if (!this.#isSound(version)) return false;
    const { trial, held, live } = this.#stored;
    const ended = [trial && trial !== version && `the trial of ${trial}`, held && live !== version && "the hold"];
    const also = ended.some(Boolean) && `It also ends ${ended.filter(Boolean).join(" and ")}.`;
    return this.#offer(purpose, `activate ${version}`, also);
  }

  endHold() {
    return Boolean(this.#stored?.held) && this.activate("end the hold and keep this version", this.#stored.live);
  }

  rollBack() {
    if (!this.#isSound(this.#stored?.previous)) return false;
    const { previous, trial } = this.#stored;
    const also = `It also ${trial ? `ends the trial of ${trial}, and ` : ""}holds the model there.`;
    return this.#offer(`go back to ${previous}`, "rollback", also);
  }

  stopTrial() {
    return Boolean(this.#stored?.trial) && this.#offer("end the trial", "trial --stop");
  }

  repair(version) {
    if (!this.#stored?.damaged.includes(version)) return false;
    const words = version === this.#stored.live ? "publish MODEL" : "publish MODEL --no-activate";
    return this.#offer("repair it", words, `MODEL is the file of ${version}.`);
  }

  /** For a store that has lost this version. A hold would keep it from going live. */
  publishAgain(version) {
    if (!version || !this.#stored || this.#stored.held || this.#stored.versions.includes(version)) return false;
    return this.#offer("publish this server’s version again", "publish MODEL", `MODEL is the file of ${version}.`);
  }

  #isSound(version) {
    return Boolean(this.#stored?.versions.includes(version)) && !this.#stored.damaged.includes(version);
  }

  #offer(purpose, words, remark) {
    return offer(purpose, this.#store, [words, this.#flag], remark);
  }
}
