// The part of a card that shows the server's answer to a question, and never an old one as current.
//
// An answer or an error holds only for the question that was asked and for what was served then. If the question
// changes, it is marked until it is asked again. If what is served changes, it is asked again at once.

import { byId, element, keepingFocus, onClick, setChildren, withProperties } from "../display/dom.js";
import { listed } from "../display/format.js";
import { writeJson } from "../data/json.js";

const answers = [];
const messageByInput = new Map();
let faultCount = 0;
let served = null; // The chosen version as /model describes it, or null while that is not known.

function describeServed() {
  if (!served) return null;
  const { version: live, trial } = served.models[served.name];
  const { name, version, catalog } = served;
  return [name, version, catalog?.version, catalog?.paused_version, live, trial?.version, trial?.share].join();
}

export function followServed(model) {
  served = model;
  for (const answer of answers) answer.follow();
}

export function markChangedQuestions() {
  for (const answer of answers) answer.mark();
}

export class Answer {
  #card;
  #node;
  #summary = element("div"); // Read aloud when it changes, unlike the tables.
  #content = element("div");
  #shown = null; // The `question` and what was `served` at its asking, and then a `source` or an `error`.
  #turn = 0;

  /**
   * `card.question()` reads the controls, and `card.reply(question)` resolves to `{ source, content }`, where `source`
   * is the reply that `content` was made from. `card.inputAt(error)` is the input that is at fault, if there is one.
   * `card.hint()` says what to do before any question, and `card.whyNot()` why this model can be asked none.
   */
  constructor(id, card) {
    this.#card = card;
    this.#node = byId(id);
    this.#summary.role = "status";
    this.#node.append(this.#summary, this.#content);
    answers.push(this);
  }

  /** With `reveal`, which is for a press of the user's, the answer or the input at fault is brought into view. */
  async ask({ reveal = false } = {}) {
    const turn = ++this.#turn;
    const asked = { question: this.#questionText(), served: describeServed() };
    this.#node.ariaBusy = "true";
    const reply = async () => this.#card.reply(this.#card.question());
    const { content = [], ...outcome } = await reply().catch((error) => ({ error }));
    if (turn !== this.#turn) return;
    this.#show({ ...asked, ...outcome }, content);
    if (reveal) this.#reveal();
    if (served && asked.served !== describeServed()) this.follow();
  }

  /** Ask again, if it has been asked at all. */
  update() {
    if (this.#shown) this.ask();
  }

  follow() {
    const isAsking = this.#node.ariaBusy === "true";
    if (!served) this.mark();
    else if (this.#card.whyNot?.() || !(this.#shown || isAsking)) this.#showHint();
    else if (this.#shown && !isAsking && (this.#shown.served !== describeServed() || this.#mayPass())) this.ask();
    else this.mark();
  }

  mark() {
    if (!this.#shown) return;
    const { error } = this.#shown;
    const doubt = this.#doubt();
    this.#content.classList.toggle("stale", Boolean(doubt));
    const again = served && onClick(element("button.plain", "Ask again"), () => this.ask({ reveal: true }));
    const note = element("p.notice.warn", doubt, " ", again);
    // A message that stands at an input in this very card need not be given twice.
    const isBeside = this.#node.closest(".card").contains(this.fault?.input ?? null);
    const failure = error && !isBeside && element("p.notice.bad", error.message);
    setChildren(this.#summary, [doubt ? note : failure]);
    showFaults();
  }

  /** Why what is shown may not be the answer now. */
  #doubt() {
    const { question, source } = this.#shown;
    if (question !== this.#questionText()) return "Changed since it was asked.";
    if (!source) return null;
    if (!served) return "This is from before the server stopped answering.";
    if (source.version !== served.version) return `This is from version ${source.version}, not ${served.version}.`;
    if (source.catalog && source.catalog !== served.catalog?.version) return `This is from catalog ${source.catalog}.`;
    return null;
  }

  /** Whether the error was the server's and not the question's, so that it may be gone by now. */
  #mayPass() {
    const { error } = this.#shown;
    return Boolean(error) && !error.isTyped && !(error.status < 500);
  }

  #questionText() {
    try {
      return writeJson(this.#card.question());
    } catch (error) {
      return error.message;
    }
  }

  get fault() {
    const error = this.#shown?.error;
    const input = error && !this.#doubt() && this.#card.inputAt(error);
    return input ? { input, text: input.matches("textarea") ? error.message : error.cause } : null;
  }

  #show(shown, content) {
    this.#shown = shown;
    this.#node.ariaBusy = "false";
    keepingFocus(this.#content, () => this.#content.replaceChildren(...content.filter(Boolean)));
    this.mark();
  }

  #showHint() {
    this.#turn++;
    this.#show(null, []);
    setChildren(this.#summary, [element("p.hint", this.#card.whyNot?.() || this.#card.hint())]);
    showFaults();
  }

  #reveal() {
    const input = this.fault?.input;
    const target = input ?? this.#node.closest(".card");
    const { top } = target.getBoundingClientRect();
    const isInView = top > byId("top").offsetHeight && top < innerHeight * 0.75;
    if (!isInView) target.scrollIntoView({ block: input ? "center" : "start" });
    input?.focus({ preventScroll: true });
  }
}

/** Each message goes under its input. One that still holds is left alone, so that it stays selected. */
function showFaults() {
  const faults = answers.map((answer) => answer.fault).filter(Boolean);
  const wanted = new Map(faults.map(({ input, text }) => [input, text]));
  for (const [input, message] of messageByInput) {
    if (wanted.get(input) === message.textContent) continue;
    message.remove();
    messageByInput.delete(input);
    input.removeAttribute("aria-invalid");
    input.removeAttribute("aria-errormessage");
  }
  for (const [input, text] of wanted) {
    if (messageByInput.has(input)) continue;
    const message = withProperties(element("p.fault", text), { id: `fault-${++faultCount}` });
    const row = input.closest("label, .controls") ?? input;
    row.hidden = false; // The filter of fields may have hidden it.
    row.after(message);
    messageByInput.set(input, message);
    input.setAttribute("aria-invalid", "true");
    input.setAttribute("aria-errormessage", message.id);
  }
}

/** What a reply of /explain says that the model could make nothing of. */
export function warnings({ ignored = [], unseen = [] }) {
  const values = unseen.map(({ field, value }) => `“${value}” in ${field}`);
  return [
    ignored.length > 0 && element("p.notice.warn", `Ignored, as the model lacks them: ${listed(ignored)}.`),
    unseen.length > 0 && element("p.notice.warn", `The model has not seen ${listed(values)}.`),
  ];
}
