// Turns the answers to a camera's frames, which differ from one to the next, into steady guidance.

import { showMessage } from "./page_view.js";

const READING_TIME = 2000; // milliseconds for which a sentence stays, at least
const MEMORY = 2000; // milliseconds before the latest suggestion, in which others still count
const LEAD = 2; // to replace the shown sentence, another must come over this many times as often

/** Shows one sentence at a time: the one that the recent answers mostly ask for. */
export class Guide {
  #suggestions = []; // each with its sentence and time, the latest last
  #shown = null;
  #isBeingRead = false;
  #signal;

  /** Makes a guide that shows nothing more once `signal` is aborted. */
  constructor(signal) {
    this.#signal = signal;
  }

  /** Takes the sentence that one frame's answer asks for. */
  suggest(sentence) {
    const time = performance.now();
    this.#suggestions = this.#suggestions.filter((each) => time - each.time < MEMORY);
    this.#suggestions.push({ sentence, time });
    this.#update();
  }

  /** Takes a sentence that outdates all the earlier ones, such as that the server is gone. */
  insist(sentence) {
    this.#suggestions = [];
    this.suggest(sentence);
  }

  /** Changes the sentence, if the person has had time to read it and another clearly leads. */
  #update() {
    if (this.#isBeingRead || this.#signal.aborted) return;
    const sentences = this.#suggestions.map((each) => each.sentence);
    const count = (sentence) => sentences.filter((each) => each === sentence).length;
    const leader = sentences.reduce((best, each) => (count(each) >= count(best) ? each : best));
    if (count(leader) <= LEAD * count(this.#shown)) return;
    this.#shown = leader;
    showMessage({ sentences: [leader] });
    this.#isBeingRead = true;
    setTimeout(() => {
      this.#isBeingRead = false;
      this.#update();
    }, READING_TIME);
  }
}
