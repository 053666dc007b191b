// Sends pictures to the service, and tries again when the service or a proxy gives no answer.
//
// An answer is the service's JSON about a picture. Anything else is trouble: silence, an error of
// the service, or a proxy's page.

import { NotChecked } from "./page_pictures.js";
import { settings, word } from "./page_settings.js";

// Times are in milliseconds.
const PATIENCE = 3000; // after this long, the person is told that the server is slow
const FIRST_TIMEOUT = 10_000; // a request is then given up, and later ones get twice as long
const MAX_TIMEOUT = 80_000;
const RETRY_PAUSES = [1000, 1000, 2000, 4000]; // after each trouble in a row; the last one repeats
const MAX_RETRY_AFTER = 60_000; // the longest pause that a server can ask for
const MIN_SHRUNK_BYTES = 50_000; // if a server refuses even about this much, shrinking is no cure

const BAD_REQUEST = 400;
const TOO_LARGE = 413;
/** The key of the page's word for each HTTP code that has its own. */
const TROUBLE_BY_CODE = {
  401: "refused",
  403: "refused",
  408: "no_answer",
  429: "busy",
  500: "failed",
  502: "unreachable",
  503: "busy",
  504: "no_answer",
};

/** Waits for some milliseconds, and then throws if `signal` has been aborted. */
export async function pause(milliseconds, signal) {
  await new Promise((resume) => setTimeout(resume, milliseconds));
  signal.throwIfAborted();
}

/** Sends the pictures of one file, or of one run of the camera, one at a time. */
export class Sender {
  #maxBytes = settings.max_bytes; // lowered when a proxy refuses a picture
  #timeout = FIRST_TIMEOUT;
  #signal;
  #onTrouble;

  /**
   * Once `signal` is aborted, the sender's request is cancelled and its methods throw, so that no
   * late answer gets out. `onTrouble` is called with a sentence for the person.
   */
  constructor(signal, onTrouble) {
    this.#signal = signal;
    this.#onTrouble = onTrouble;
  }

  /**
   * Sends a picture until it is answered, and returns {picture, answer, isLate}. Throws NotChecked
   * after `maxTries` troubles. `makePicture(maxBytes)` gives the picture for each try.
   */
  async untilAnswered(makePicture, maxTries = Infinity) {
    let troubles = 0;
    for (;;) {
      while (document.hidden) await pause(RETRY_PAUSES[0], this.#signal); // nobody is looking
      const reply = await this.#sendOnce(makePicture);
      if (reply.answer) return reply;
      if (reply.code === TOO_LARGE) {
        this.#lowerLimit(reply.picture.file.size);
        this.#onTrouble(word("shrinking"));
        continue;
      }
      const cause = word(reply.trouble, { code: reply.code });
      troubles += 1;
      if (troubles >= maxTries) throw new NotChecked(cause, word("try_later"));
      this.#onTrouble(`${cause} ${word("retrying")}`);
      const usualPause = RETRY_PAUSES[Math.min(troubles, RETRY_PAUSES.length) - 1];
      await pause(Math.max(usualPause, reply.retryAfter ?? 0), this.#signal);
    }
  }

  /** Sends one picture. Returns {picture, isLate} with either `answer` or `trouble`. */
  async #sendOnce(makePicture) {
    const picture = await makePicture(this.#maxBytes);
    this.#signal.throwIfAborted();
    const request = new AbortController();
    const cancel = () => request.abort();
    this.#signal.addEventListener("abort", cancel);
    let isLate = false;
    const timers = [
      setTimeout(cancel, this.#timeout),
      setTimeout(() => {
        isLate = true;
        if (!this.#signal.aborted) this.#onTrouble(word("slow"));
      }, PATIENCE),
    ];
    const reply = await post(picture.file, request.signal);
    timers.forEach(clearTimeout);
    this.#signal.removeEventListener("abort", cancel);
    this.#signal.throwIfAborted();
    // The connection may only be slow, and then the same time would never be enough.
    if (request.signal.aborted) this.#timeout = Math.min(2 * this.#timeout, MAX_TIMEOUT);
    return { picture, isLate, ...reply };
  }

  /** Halves the size of later pictures, or throws NotChecked if they would be tiny. */
  #lowerLimit(refusedBytes) {
    if (refusedBytes < 2 * MIN_SHRUNK_BYTES) {
      this.#maxBytes = settings.max_bytes;
      throw new NotChecked(word("too_large"));
    }
    this.#maxBytes = refusedBytes / 2;
  }
}

/** Posts a file. Returns {answer}, or {trouble} with any HTTP `code` and `retryAfter`. */
async function post(file, signal) {
  let response;
  let text;
  try {
    const headers = { "Content-Type": "application/octet-stream" };
    // The address is relative, so that the page works under any path.
    response = await fetch("assess", { method: "POST", body: file, headers, signal });
    text = await response.text();
  } catch {
    return { trouble: signal.aborted ? "no_answer" : "unreachable" };
  }
  const code = response.status;
  const answer = parsedAnswer(text);
  if (answer && (response.ok || code === BAD_REQUEST)) return { answer };
  return { trouble: TROUBLE_BY_CODE[code] ?? "unexpected", code, retryAfter: retryAfter(response) };
}

/** Returns a response's text as an answer of the service, or null if it is anything else. */
function parsedAnswer(text) {
  try {
    const answer = JSON.parse(text);
    return typeof answer.status === "string" && "accept" in answer ? answer : null;
  } catch {
    return null;
  }
}

/** Returns the milliseconds that the header Retry-After asks for, as seconds or a date, or 0. */
function retryAfter(response) {
  const header = response.headers.get("Retry-After") ?? "";
  const asked = /^\d+$/.test(header) ? 1000 * Number(header) : Date.parse(header) - Date.now();
  return Math.min(asked || 0, MAX_RETRY_AFTER);
}
