// What the page shows: a picture, a message and an answer's figures. Text is never read as HTML.

import { word } from "./page_settings.js";

const USUAL_DECIMALS = 2;
const MOST_DECIMALS = 6;

let shownMessage = "";
let shownFile = null;

/** Returns the page's element with this id. */
export function element(id) {
  return document.getElementById(id);
}

/** Writes the words that never change into the page. */
export function showFixedWords() {
  document.documentElement.lang = word("language");
  for (const each of document.querySelectorAll("[data-word]")) {
    each.textContent = word(each.dataset.word);
  }
  element("photo").alt = word("photograph");
}

/** Shows one thing on the stage: "video", "photo", or "hint" with a text in place of a picture. */
export function showStage(view, hint = "") {
  for (const id of ["hint", "photo", "video"]) element(id).hidden = id !== view;
  element("hint").textContent = hint;
  // People expect a mirror. Only the view is mirrored, and never a picture that is sent.
  element("stage").classList.toggle("mirrored", view === "video");
}

/** Shows a picture on the stage as soon as it is decoded, unless `signal` is aborted by then. */
export async function showPicture(picture, signal) {
  signal.throwIfAborted();
  if (picture.file === shownFile) return;
  forgetPicture();
  shownFile = picture.file;
  const photo = element("photo");
  photo.src = URL.createObjectURL(picture.file);
  await photo.decode().catch(() => {});
  signal.throwIfAborted();
  if (picture.width) showStage("photo");
  else showStage("hint", word("no_preview", { name: picture.file.name }));
}

/** Lets the browser free the picture that was shown, and withdraws the offer to download it. */
export function forgetPicture() {
  shownFile = null;
  URL.revokeObjectURL(element("photo").src);
  element("photo").removeAttribute("src");
  element("download").removeAttribute("href");
  element("download").hidden = true;
}

/** Offers the picture that is shown for download, under a file name. */
export function offerDownload(name) {
  Object.assign(element("download"), { href: element("photo").src, download: name, hidden: false });
}

/**
 * Shows a headline and sentences, which a screen reader announces. The same message is not written
 * again, or it would be announced again. The tone ("good", "bad" or "") sets the colour.
 */
export function showMessage({ headline = "", sentences = [], tone = "" }) {
  const message = JSON.stringify([headline, sentences, tone]);
  if (message === shownMessage) return;
  shownMessage = message;
  document.body.dataset.tone = tone;
  element("decision").textContent = headline;
  const paragraphs = sentences.map((sentence) => {
    const paragraph = document.createElement("p");
    paragraph.textContent = sentence;
    return paragraph;
  });
  element("advice").replaceChildren(...paragraphs);
}

/** Draws an answer's box round the picture's face, and shows its score. */
export function showFigures(answer, picture) {
  clearFigures();
  if (answer.box && picture.width) {
    element("marks").setAttribute("viewBox", `0 0 ${picture.width} ${picture.height}`);
    drawBox(answer.box);
  }
  // A face that breaks a rule may score well, which would look like a pass.
  if (!answer.broken_rules?.length) showScore(answer);
}

/** Shows an answer's score, threshold and percentile. */
function showScore({ score = null, threshold = null, percentile = null }) {
  if (score !== null) {
    const decimals = decimalsToTellApart(score, threshold);
    element("score").textContent = word("score", { score: score.toFixed(decimals) });
    if (threshold !== null) {
      const values = { threshold: threshold.toFixed(decimals) };
      element("threshold").textContent = word("threshold", values);
    }
  }
  if (percentile !== null) {
    element("percentile").textContent = word("percentile", { percentile: Math.floor(percentile) });
  }
}

/** Takes away all that showFigures shows. */
export function clearFigures() {
  for (const id of ["score", "threshold", "percentile"]) element(id).textContent = "";
  drawBox([0, 0, 0, 0]);
}

/** Draws the face's box, whose edges are in the pixels of the picture that was sent. */
function drawBox([x, y, right, bottom]) {
  for (const [name, value] of Object.entries({ x, y, width: right - x, height: bottom - y })) {
    element("box").setAttribute(name, value);
  }
}

/** Returns how many decimals to show, so that a score just short of the threshold looks lower. */
function decimalsToTellApart(score, threshold) {
  if (threshold === null || score >= threshold) return USUAL_DECIMALS;
  let decimals = USUAL_DECIMALS;
  const lookEqual = () => Number(score.toFixed(decimals)) === Number(threshold.toFixed(decimals));
  while (decimals < MOST_DECIMALS && lookEqual()) decimals += 1;
  return decimals;
}
