"use strict";

const $ = (id) => document.getElementById(id);
const FRAME_PAUSE = 100; // milliseconds between an answer and the next frame
const RETRY_PAUSE = 1000;
const NO_FACE = "Put your whole face in the picture.";
const NO_REASON = "Try again in good light, close to the camera and looking straight at it.";
// Browsers give a page the live camera only on HTTPS or on this machine.
const hasLiveCamera = Boolean(navigator.mediaDevices);

let stream = null;
let turn = 0; // rises with each new source, so that a late answer for an old one is dropped

// An unchanged text is left alone, or a screen reader would repeat it with every frame.
function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

function tell(headline, advice, tone = "") {
  document.body.dataset.tone = tone;
  $("result").hidden = false;
  say("decision", headline);
  if ($("advice").textContent === advice.join("")) return;
  const items = advice.map((text) => Object.assign(document.createElement("li"), { textContent: text }));
  $("advice").replaceChildren(...items);
}

function showFigures({ score = null, percentile = null, box = null }) {
  $("figures").hidden = score === null;
  say("score", score === null ? "" : score.toFixed(2));
  $("meter").hidden = percentile === null;
  $("meter").value = percentile ?? 0;
  say("percentile", percentile === null ? "" : `Better than ${Math.floor(percentile)}% of the reference faces`);
  const [x, y, right, bottom] = box ?? [0, 0, 0, 0];
  for (const [name, value] of Object.entries({ x, y, width: right - x, height: bottom - y })) {
    $("box").setAttribute(name, value);
  }
}

function show(result) {
  showFigures(result);
  if (result.detail) tell("Not assessed", [result.detail], "bad");
  else if (result.status === "no_face") tell("No face found", [...result.advice, NO_FACE], "bad");
  else if (result.status !== "ok") tell("This face cannot be rated", [NO_REASON], "bad");
  else if (result.accept === null) tell("Scored, with no threshold", result.advice);
  else if (result.accept) tell("✓ Accepted", result.advice, "good");
  else tell("✗ Rejected", result.advice.length ? result.advice : [NO_REASON], "bad");
}

async function assess(image) {
  try {
    return await (await fetch("assess", { method: "POST", body: image })).json();
  } catch {
    return { detail: "The server does not answer." };
  }
}

// Stops whatever ran, and shows one of "hint", "photo" and "video".
function switchTo(source) {
  stream?.getTracks().forEach((track) => track.stop());
  stream = $("video").srcObject = null;
  for (const id of ["hint", "photo", "video"]) $(id).hidden = id !== source;
  $("stage").classList.toggle("mirrored", source === "video");
  $("result").hidden = true;
  showFigures({});
  say("camera", !hasLiveCamera ? "Take a photograph" : source === "video" ? "Stop the camera" : "Start the camera");
  return ++turn;
}

function fitMarks(width, height) {
  $("marks").setAttribute("viewBox", `0 0 ${width} ${height}`);
}

async function usePhoto(file) {
  if (!file) return;
  const mine = switchTo("photo");
  URL.revokeObjectURL($("photo").src);
  $("photo").src = URL.createObjectURL(file);
  tell("Assessing…", []);
  const shown = $("photo").decode().then(() => true, () => false); // few browsers show HEIC
  const [result, visible] = await Promise.all([assess(file), shown]);
  if (mine !== turn) return;
  $("photo").hidden = !visible;
  if (visible) fitMarks($("photo").naturalWidth, $("photo").naturalHeight);
  show(visible ? result : { ...result, box: null });
}

async function useCamera() {
  const mine = switchTo("video");
  try {
    const wanted = { facingMode: "user", width: { ideal: 1280 }, height: { ideal: 720 } };
    const granted = await navigator.mediaDevices.getUserMedia({ video: wanted });
    if (mine !== turn) return granted.getTracks().forEach((track) => track.stop());
    stream = $("video").srcObject = granted;
    granted.getVideoTracks()[0].onended = () => switchTo("hint");
    await $("video").play();
  } catch (error) {
    if (mine !== turn) return;
    switchTo("hint");
    const remedy = error.name === "NotAllowedError" ? "Allow this page to use it" : "Check that it is connected and free";
    return tell("No camera", [`${remedy}, or choose a photograph.`], "bad");
  }
  const canvas = document.createElement("canvas");
  while (mine === turn) {
    const result = document.hidden ? {} : await assessFrame(canvas);
    if (mine !== turn) return;
    if (result.status || result.detail) show(result);
    await new Promise((resume) => setTimeout(resume, result.detail ? RETRY_PAUSE : FRAME_PAUSE));
  }
}

// The frame goes at its full size and nearly unharmed, as shrinking or compressing lowers a score.
async function assessFrame(canvas) {
  const { videoWidth: width, videoHeight: height } = $("video");
  if (!width) return {};
  Object.assign(canvas, { width, height }).getContext("2d").drawImage($("video"), 0, 0);
  fitMarks(width, height);
  return assess(await new Promise((done) => canvas.toBlob(done, "image/jpeg", 0.95)));
}

$("camera").onclick = () => {
  if (!hasLiveCamera) $("capture").click();
  else if ($("video").hidden) useCamera();
  else switchTo("hint");
};
$("choose").onclick = () => $("file").click();
for (const input of [$("file"), $("capture")]) {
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
fetch("health").then((answer) => answer.json()).then(({ model }) => {
  say("model", `Scored by ${model.scorer}, on faces from ${model.aligner}.`);
  if (model.threshold !== null) say("threshold", `(needs ${model.threshold.toFixed(2)})`);
});
