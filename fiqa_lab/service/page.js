// The page that takes a photograph. It has a camera's frames or a chosen file assessed, guides the
// person, and holds the picture that the service accepted. docs/capture.md describes it.

import { announce, isEmbedded } from "./page_events.js";
import { Guide } from "./page_guide.js";
import { ChosenFile, NotChecked, framePicture } from "./page_pictures.js";
import { Sender, pause } from "./page_requests.js";
import { word } from "./page_settings.js";
import * as view from "./page_view.js";

// Times are in milliseconds.
const FRAME_PAUSE = 150; // between an answer and the next camera frame
const UNUSABLE_FRAME_PAUSE = 2000;
const CHOOSING_TIME = 2000; // from the first accepted frame, in which a better one may come
const USUAL_BYTES = 1_000_000; // of a picture; by default, nginx refuses more than 1 MiB
const FILE_TRIES = 8; // a file is given up after this many troubles in a row
const SMALL_FACE_REASONS = ["too_far", "low_resolution"];
const CAMERA_SETTINGS = { facingMode: "user", width: { ideal: 1920 }, height: { ideal: 1080 } };

const { element } = view;
// Browsers give a page the live camera only on HTTPS, or when it comes from this machine.
const hasLiveCamera = Boolean(navigator.mediaDevices);

let currentStep = new AbortController();
let isHolding = false;

// The steps. The page is at its start, runs the camera, checks a file, or holds a photograph.

/**
 * Ends the current step, which cancels its request and releases its camera. Clears what it showed,
 * and returns the signal that is aborted when the new step ends in its turn.
 */
function beginStep() {
  currentStep.abort();
  currentStep = new AbortController();
  const { signal } = currentStep;
  view.forgetPicture();
  view.showStage("hint");
  view.clearFigures();
  view.showMessage({});
  if (hasLiveCamera) setCameraButton("start_camera", useCamera);
  else setCameraButton("take_photograph", () => element("capture").click()); // a phone's camera app
  if (isHolding) {
    isHolding = false;
    announce("fiqa:retake");
  }
  return signal;
}

/** Gives the first button a word and an action. It is never replaced, so it keeps the focus. */
function setCameraButton(key, action) {
  element("camera").textContent = word(key);
  element("camera").onclick = action;
}

/** Shows the page as it starts, with a message if there is one. */
function showStart(message = {}) {
  beginStep();
  view.showStage("hint", word("hint"));
  view.showMessage(message);
}

/** Shows an accepted picture, which is on the stage, as held. The action `retake` gives it up. */
function hold({ picture, answer }, retake) {
  view.showFigures(answer, picture);
  view.showMessage({ headline: word("accepted"), sentences: [word("held")], tone: "good" });
  view.offerDownload(picture.file.name);
  setCameraButton("retake", retake);
  isHolding = true;
  announce("fiqa:capture", { photograph: picture.file, assessment: answer });
}

/** Ignores the error with which a step's work stops when the step has ended, and throws others. */
function ignoreAbort(error) {
  if (error.name !== "AbortError") throw error;
}

// The service's answers.

/**
 * Returns the sentences for an answer that is no acceptance, the most important first. Every
 * rejection has advice, so an answer with none comes from a service that has no threshold.
 */
function adviceOf(answer) {
  if (answer.advice.length) return answer.advice;
  return [answer.status === "no_face" ? word("show_face") : word("no_threshold")];
}

/** Returns whether a picture may have failed only because the page shrank it. */
function mayFailByShrinking({ picture, answer }) {
  const isFaceSmall = answer.reasons.some((reason) => SMALL_FACE_REASONS.includes(reason));
  return picture.isShrunk && (isFaceSmall || answer.status === "no_face");
}

/** Returns the message for a file that was not accepted. */
function verdictOf(result) {
  const { answer } = result;
  const sentences = [...adviceOf(answer)];
  if (mayFailByShrinking(result)) sentences.push(word("shrunk"));
  if (answer.status === "no_face") return { headline: word("no_face"), sentences, tone: "bad" };
  if (answer.score == null) return { headline: word("not_checked"), sentences, tone: "bad" };
  if (answer.accept === false) return { headline: word("rejected"), sentences, tone: "bad" };
  return { headline: word("scored"), sentences };
}

// The camera.

/** Runs the camera until a photograph is held, or says why the camera cannot be used. */
async function useCamera() {
  const signal = beginStep();
  setCameraButton("stop_camera", () => showStart());
  view.showMessage({ sentences: [word("starting_camera")] });
  try {
    await startCamera(signal);
  } catch (error) {
    const key = error.name === "NotAllowedError" ? "camera_denied" : "camera_failed";
    if (!signal.aborted) showNoCamera(key);
    return;
  }
  await watchFrames(signal).catch(ignoreAbort);
}

/** Goes back to the start, and says why there is no camera. */
function showNoCamera(key) {
  showStart({ headline: word("no_camera"), sentences: [word(key)], tone: "bad" });
}

/** Shows the camera's live picture, and releases the camera when `signal` is aborted. */
async function startCamera(signal) {
  const video = element("video");
  const stream = await navigator.mediaDevices.getUserMedia({ video: CAMERA_SETTINGS });
  const release = () => stream.getTracks().forEach((track) => track.stop());
  if (signal.aborted) release(); // the person moved on while the browser asked for permission
  signal.throwIfAborted();
  signal.addEventListener("abort", () => {
    release();
    video.srcObject = null;
  });
  stream.getVideoTracks()[0].onended = () => showNoCamera("camera_failed");
  video.srcObject = stream;
  view.showStage("video");
  await video.play();
  while (!video.videoWidth) await pause(FRAME_PAUSE, signal);
}

/** Has one frame after another assessed, guides the person, and holds the best accepted frame. */
async function watchFrames(signal) {
  const guiding = new AbortController(); // ends at the first accepted frame
  signal.addEventListener("abort", () => guiding.abort());
  const guide = new Guide(guiding.signal);
  const showTrouble = (sentence) => {
    view.clearFigures();
    guide.insist(sentence);
  };
  const sender = new Sender(signal, showTrouble);
  let best = null;
  for (;;) {
    const frame = await nextAnsweredFrame(sender, showTrouble, signal);
    // By the time that a late answer comes, the camera shows something else.
    if (!frame.isLate) view.showFigures(frame.answer, frame.picture);
    if (!frame.answer.accept) {
      guide.suggest(adviceOf(frame.answer)[0]);
    } else if (!best) {
      best = frame;
      guiding.abort();
      view.showMessage({ sentences: [word("hold_still")], tone: "good" });
      pause(CHOOSING_TIME, signal).then(() => holdFrame(best)).catch(ignoreAbort);
    } else if (frame.answer.score > best.answer.score) {
      best = frame;
    }
    await pause(FRAME_PAUSE, signal);
  }
}

/** Sends the camera's newest frame until one is answered, and returns that with its answer. */
async function nextAnsweredFrame(sender, showTrouble, signal) {
  const makePicture = (maxBytes) => framePicture(element("video"), Math.min(maxBytes, USUAL_BYTES));
  for (;;) {
    try {
      return await sender.untilAnswered(makePicture);
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof NotChecked)) throw error;
      showTrouble(error.message);
      await pause(UNUSABLE_FRAME_PAUSE, signal);
    }
  }
}

/** Releases the camera, and holds one of its frames. */
async function holdFrame(frame) {
  const signal = beginStep();
  await view.showPicture(frame.picture, signal);
  hold(frame, useCamera);
}

// A file.

/** Has a file assessed, and holds it or says what is wrong with it. */
async function useFile(file) {
  if (!file) return;
  const signal = beginStep();
  view.showMessage({ sentences: [word("checking")] });
  try {
    const result = await assessFile(await ChosenFile.open(file), signal);
    await view.showPicture(result.picture, signal);
    if (result.answer.accept) {
      hold(result, () => showStart());
    } else {
      view.showFigures(result.answer, result.picture);
      view.showMessage(verdictOf(result));
    }
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof NotChecked)) throw error;
    const sentences = [error.message, error.remedy];
    showStart({ headline: word("not_checked"), sentences, tone: "bad" });
  }
}

/** Sends a chosen file, shrunk if need be, and returns the picture sent with its answer. */
async function assessFile(chosen, signal) {
  const sender = new Sender(signal, (sentence) => view.showMessage({ sentences: [sentence] }));
  const send = (wishedBytes) =>
    sender.untilAnswered(async (maxBytes) => {
      const picture = await chosen.picture(wishedBytes, maxBytes);
      await view.showPicture(picture, signal);
      return picture;
    }, FILE_TRIES);
  const first = await send(USUAL_BYTES);
  if (!mayFailByShrinking(first)) return first;
  // As much as the service and any proxy will take, which may be no more than before.
  const second = await send(Infinity);
  return second.picture.width > first.picture.width ? second : first;
}

// A file can come from the file chooser, a phone's camera app, the clipboard, or a drop.
element("choose").onclick = () => element("file").click();
for (const input of [element("file"), element("capture")]) {
  input.onchange = () => {
    useFile(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
}
document.onpaste = (event) => useFile(event.clipboardData.files[0]);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  useFile(event.dataTransfer.files[0]);
};

document.body.classList.toggle("embedded", isEmbedded);
view.showFixedWords();
showStart();
