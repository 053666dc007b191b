// The demonstration page of the face image quality service. It posts a photograph, or one camera
// frame after another, to /assess, and shows the decision, advice, score and face's box.
"use strict";

const FRAME_PAUSE = 100; // milliseconds between an answer and the next camera frame
const RETRY_PAUSE = 1000; // milliseconds, after the server has refused a frame or not answered
const JPEG_QUALITY = 0.95; // from 0 to 1; stronger compression would lower the score
const CAMERA_SETTINGS = { facingMode: "user", width: { ideal: 1280 }, height: { ideal: 720 } };
const NO_FACE_ADVICE = "Put your whole face in the picture.";
const GENERAL_ADVICE = "Try again in good light, close to the camera and looking straight at it.";

// Browsers give a page the live camera only on HTTPS, or when it comes from this machine.
const hasLiveCamera = Boolean(navigator.mediaDevices);

let cameraStream = null;
// Counts the switches between photographs and the camera. Work that began under an earlier count
// is out of date, and its result is dropped.
let switchCount = 0;

/** Returns the page's element with this id. */
function element(id) {
  return document.getElementById(id);
}

/** Sets an element's text only if it differs, or a screen reader would repeat it every frame. */
function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

/** Shows a headline and a list of sentences. The tone ("good", "bad" or "") sets their colour. */
function showMessage(headline, advice, tone = "") {
  document.body.dataset.tone = tone;
  element("result").hidden = false;
  setText("decision", headline);
  if (element("advice").textContent === advice.join("")) return;
  const items = advice.map((sentence) => {
    const item = document.createElement("li");
    item.textContent = sentence;
    return item;
  });
  element("advice").replaceChildren(...items);
}

/** Shows a result's score, percentile and box, and hides whichever of them it lacks. */
function showFigures({ score = null, percentile = null, box = null }) {
  element("figures").hidden = score === null;
  setText("score", score === null ? "" : score.toFixed(2));
  element("meter").hidden = percentile === null;
  element("meter").value = percentile ?? 0;
  const rank = `Better than ${Math.floor(percentile)}% of the reference faces`;
  setText("percentile", percentile === null ? "" : rank);
  const [x, y, right, bottom] = box ?? [0, 0, 0, 0];
  for (const [name, value] of Object.entries({ x, y, width: right - x, height: bottom - y })) {
    element("box").setAttribute(name, value);
  }
}

/** Shows the server's answer: an assessment, or a refusal, which has a `detail`. */
function showResult(result) {
  showFigures(result);
  if (result.detail) {
    showMessage("Not assessed", [result.detail], "bad");
  } else if (result.status === "no_face") {
    showMessage("No face found", [...result.advice, NO_FACE_ADVICE], "bad");
  } else if (result.status !== "ok") {
    showMessage("This face cannot be rated", [GENERAL_ADVICE], "bad");
  } else if (result.accept === null) {
    showMessage("Scored, with no threshold", result.advice);
  } else if (result.accept) {
    showMessage("✓ Accepted", result.advice, "good");
  } else {
    showMessage("✗ Rejected", result.advice.length ? result.advice : [GENERAL_ADVICE], "bad");
  }
}

/** Posts an image and returns the answer. A failure to get one is returned as a refusal. */
async function assess(image) {
  try {
    const response = await fetch("assess", { method: "POST", body: image });
    return await response.json();
  } catch {
    return { detail: "The server does not answer." };
  }
}

/** Switches off the camera behind a stream, if there is one. */
function stopStream(stream) {
  stream?.getTracks().forEach((track) => track.stop());
}

/** Returns what the camera's button should say while this view is shown. */
function cameraButtonLabel(view) {
  if (!hasLiveCamera) return "Take a photograph";
  return view === "video" ? "Stop the camera" : "Start the camera";
}

/**
 * Stops the camera, clears the result, and shows one view: "hint", "photo" or "video".
 * Returns a function that is true until switchTo is called again. Callers check it after each
 * await, so that a late answer is dropped if the person has moved on.
 */
function switchTo(view) {
  stopStream(cameraStream);
  cameraStream = null;
  element("video").srcObject = null;
  for (const id of ["hint", "photo", "video"]) element(id).hidden = id !== view;
  element("stage").classList.toggle("mirrored", view === "video");
  element("result").hidden = true;
  showFigures({});
  setText("camera", cameraButtonLabel(view));
  switchCount += 1;
  const thisSwitch = switchCount;
  return () => thisSwitch === switchCount;
}

/** Scales the SVG overlay to an image of this size, so that the box is drawn in its pixels. */
function fitOverlay(width, height) {
  element("marks").setAttribute("viewBox", `0 0 ${width} ${height}`);
}

/** Shows a photograph's file, has it assessed, and shows the result. */
async function usePhoto(file) {
  if (!file) return;
  const isCurrent = switchTo("photo");
  const photo = element("photo");
  URL.revokeObjectURL(photo.src);
  photo.src = URL.createObjectURL(file);
  showMessage("Assessing…", []);
  // The server reads formats that few browsers can show, such as HEIC.
  const decoding = photo.decode().then(() => true, () => false);
  const [result, isVisible] = await Promise.all([assess(file), decoding]);
  if (!isCurrent()) return;
  photo.hidden = !isVisible;
  if (isVisible) fitOverlay(photo.naturalWidth, photo.naturalHeight);
  showResult(isVisible ? result : { ...result, box: null });
}

/** Starts the camera and assesses its frames, or says why the camera cannot be used. */
async function useCamera() {
  const isCurrent = switchTo("video");
  try {
    const stream = await navigator.mediaDevices.getUserMedia({ video: CAMERA_SETTINGS });
    if (!isCurrent()) {
      stopStream(stream); // the person chose something else while the browser asked permission
      return;
    }
    cameraStream = stream;
    element("video").srcObject = stream;
    stream.getVideoTracks()[0].onended = () => switchTo("hint");
    await element("video").play();
  } catch (error) {
    if (!isCurrent()) return;
    switchTo("hint");
    const wasDenied = error.name === "NotAllowedError";
    const remedy = wasDenied ? "Allow this page to use it" : "Check that it is connected and free";
    showMessage("No camera", [`${remedy}, or choose a photograph.`], "bad");
    return;
  }
  await assessFramesWhile(isCurrent);
}

/** Assesses camera frames one by one, until `isCurrent()` is false. A hidden tab sends none. */
async function assessFramesWhile(isCurrent) {
  const canvas = document.createElement("canvas");
  while (isCurrent()) {
    const result = document.hidden ? {} : await assessFrame(canvas);
    if (!isCurrent()) return;
    if (result.status || result.detail) showResult(result);
    const pause = result.detail ? RETRY_PAUSE : FRAME_PAUSE;
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

/**
 * Returns the answer for the camera's present frame, or {} if there is no frame yet.
 * The frame is sent at its full size, since shrinking it would lower its score.
 */
async function assessFrame(canvas) {
  const { videoWidth: width, videoHeight: height } = element("video");
  if (!width) return {};
  canvas.width = width;
  canvas.height = height;
  canvas.getContext("2d").drawImage(element("video"), 0, 0);
  fitOverlay(width, height);
  const jpeg = await new Promise((done) => canvas.toBlob(done, "image/jpeg", JPEG_QUALITY));
  return assess(jpeg);
}

/** Shows the names of the served scorer and aligner, and the score that a face needs. */
async function showModel() {
  const response = await fetch("health");
  const { model } = await response.json();
  setText("model", `Scored by ${model.scorer}, on faces from ${model.aligner}.`);
  if (model.threshold !== null) setText("threshold", `(needs ${model.threshold.toFixed(2)})`);
}

// A photograph can come from the camera, the file chooser, the clipboard, or a drop on the page.
element("camera").onclick = () => {
  if (!hasLiveCamera) element("capture").click(); // on a phone, this opens its camera app
  else if (element("video").hidden) useCamera();
  else switchTo("hint");
};
element("choose").onclick = () => element("file").click();
for (const input of [element("file"), element("capture")]) {
  input.onchange = () => {
    usePhoto(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
}
document.onpaste = (event) => usePhoto(event.clipboardData.files[0]);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  usePhoto(event.dataTransfer.files[0]);
};

switchTo("hint");
showModel();
