// The part of a card that shows the server's answer to a question: only the latest, and never an old one as current.

import { byId, element, setChildren } from "./dom.js";
import { listed } from "./format.js";

export class Answer {
  #node;
  #summary = element("div"); // Read aloud when it changes, unlike the tables.
  #content = element("div");
  #source = null; // The model's version and perhaps the catalog's, of what is shown.
  #hint = true;
  #questions = 0;

  constructor(id) {
    this.#node = byId(id);
    this.#summary.role = "status";
    this.#node.append(this.#summary, this.#content);
  }

  /** `question` resolves to `{ source, content }`, where `source` is the reply that `content` was made from. */
  async ask(question) {
    const turn = ++this.#questions;
    this.#hint = false;
    this.#node.ariaBusy = "true";
    const outcome = await question().catch((error) => ({ error }));
    if (turn !== this.#questions) return;
    const { error, source = null, content = [] } = outcome;
    this.#show(source, error ? [element(`p.notice.${error.tone ?? "bad"}`, error.message)] : [], content);
  }

  /** Say what to do, unless there is an answer to show. With `instead`, in place of any answer. */
  hint(text, { instead = false } = {}) {
    if (!this.#hint && !instead) return;
    this.#questions++;
    this.#hint = true;
    this.#show(null, [element("p.hint", text)], []);
  }

  /** Mark an answer that came from a model or a catalog that is no longer served. */
  follow(model) {
    if (!this.#source) return;
    const { version, catalog } = this.#source;
    const oldModel = version !== model.version && `model ${version}`;
    const oldCatalog = catalog && catalog !== model.catalog?.version && `catalog ${catalog}`;
    const gone = oldModel || oldCatalog;
    this.#content.classList.toggle("stale", Boolean(gone));
    setChildren(this.#summary, gone ? [element("p.notice.warn", `From ${gone}, which is no longer served.`)] : []);
  }

  #show(source, summary, content) {
    this.#source = source;
    this.#node.ariaBusy = "false";
    this.#content.classList.remove("stale");
    setChildren(this.#summary, summary);
    this.#content.replaceChildren(...content.filter(Boolean));
  }
}

export function ignoredNotice({ ignored = [] }) {
  return ignored.length > 0 && element("p.notice.warn", `Ignored, as the model lacks them: ${listed(ignored)}.`);
}
