// The detector MTCNN, as docs/bundles.md describes it. It is called as those in detectors.mjs are.

import { area, boxAround, centre, intersection, overSmaller, sides, suppress } from "./boxes.mjs";
import { runOnPlanes } from "./network.mjs";
import { clamp, cutOut, resizeRoughly, valueAt } from "./pixels.mjs";

const FIVE = [0, 1, 2, 3, 4];
const RUN = { step: 0.709, least: 0.6, limits: [0.7, 0.7], resized: averaged };
const SCAN = { step: 0.6, least: 0.7, limits: [0.45, 0.4], resized: interpolated };

export async function mtcnn(image, { propose, refine, output }, settings) {
  const effort = settings.isScan ? SCAN : RUN;
  const shorterSide = Math.min(image.width, image.height);
  let faces = [];
  for (let scale = 12 / settings.min_face; shorterSide * scale >= 12; scale *= effort.step) {
    faces.push(...suppress(await proposals(image, scale, propose, effort), 0.5));
  }
  faces = suppress(faces, effort.limits[0]).map((face) => squared(corrected(face, 0)));
  faces = suppress(await rated(image, faces, refine, 24, effort), effort.limits[1]);
  faces = faces.map((face) => squared(corrected(face, 1)));
  faces = (await rated(image, faces, output, 48, effort)).map((face) => {
    const inside = face.box.map((value, i) => clamp(value, 1, i % 2 ? image.height : image.width));
    const seen = settings.quick ? inside : face.box;
    const [width, height] = sides(seen, 1);
    const landmarks = FIVE.map((n) => [
      seen[0] - 1 + face.values[5 + n] * width,
      seen[1] - 1 + face.values[10 + n] * height,
    ]);
    return { ...corrected(face, 1), landmarks };
  });
  const least = settings.isScan ? 0 : settings.threshold;
  return suppress(faces, 0.7, 1, overSmaller).filter((face) => face.confidence >= least);
}

async function proposals(image, scale, network, { least, resized }) {
  const width = Math.floor(image.width * scale + 1);
  const height = Math.floor(image.height * scale + 1);
  const [{ data, dims }] = await runOnPlanes(network, width, height, resized(image, width, height));
  const columns = dims[3];
  const cells = dims[2] * columns;
  const faces = [];
  for (let cell = 0; cell < cells; cell++) {
    if (data[cell] < least) continue;
    const [x, y] = [2 * (cell % columns), 2 * Math.floor(cell / columns)];
    const box = [x + 1, y + 1, x + 12, y + 12].map((value) =>
      Math.floor(Math.fround(value / Math.fround(scale))),
    );
    faces.push({ box, confidence: data[cell], values: FIVE.map((n) => data[n * cells + cell]) });
  }
  return faces;
}

/** Returns the faces that a network rates above 0.7, each with the network's values. */
async function rated(image, faces, network, side, { resized }) {
  const kept = [];
  for (const { box } of faces) {
    const [x1, y1, x2, y2] = box.map(Math.trunc);
    const part = intersection([x1 - 1, y1 - 1, x2, y2], [0, 0, image.width, image.height]);
    if (!area(part)) continue;
    const [{ data }] = await runOnPlanes(
      network,
      side,
      side,
      resized(cutOut(image, part), side, side),
    );
    if (data[0] > 0.7) kept.push({ box, confidence: data[0], values: data });
  }
  return kept;
}

function corrected(face, end) {
  const lengths = sides(face.box, end);
  return { ...face, box: face.box.map((value, i) => value + face.values[1 + i] * lengths[i % 2]) };
}

function squared(face) {
  const side = Math.max(...sides(face.box));
  return { ...face, box: boxAround(centre(face.box), side, side) };
}

/** Returns the image as a run resizes it, as a function of x, y and the channel. */
function averaged(image, width, height) {
  const range = (index, old, count) => [
    Math.floor((index * old) / count),
    Math.ceil(((index + 1) * old) / count),
  ];
  return (column, row, channel) => {
    const [left, right] = range(column, image.width, width);
    const [top, bottom] = range(row, image.height, height);
    let sum = 0;
    for (let y = top; y < bottom; y++) {
      for (let x = left; x < right; x++) sum += valueAt(image, x, y, channel);
    }
    return sum / ((bottom - top) * (right - left));
  };
}

/** Returns the image as a scan resizes it, as a function of x, y and the channel. */
function interpolated(image, width, height) {
  const copy = resizeRoughly(image, width, height);
  return (...at) => valueAt(copy, ...at);
}
