// "The detectors" of docs/bundles.md, except for MTCNN.
// Each takes an image, the graphs, and the manifest's settings with isScan or isFirstCopy added.
// A face is {box: [x1, y1, x2, y2], confidence, landmarks: five of [x, y]}.

import { boxAround, suppress } from "./boxes.mjs";
import { runOnPlanes } from "./network.mjs";
import { valueAt } from "./pixels.mjs";

const FIVE = [0, 1, 2, 3, 4];
const STRIDES = [8, 16, 32];

export async function yunet(image, { network }, { threshold, isScan }) {
  const [width, height] = paddedSides(image);
  const blueFirst = (x, y, channel) => valueAt(image, x, y, 2 - channel);
  const outputs = await runOnPlanes(network, width, height, blueFirst);
  const faces = [];
  STRIDES.forEach((stride, grid) => {
    const [p, q, boxes, points] = [0, 3, 6, 9].map((group) => outputs[group + grid].data);
    cells(width, height, stride).forEach(([i, j], cell) => {
      const confidence = Math.sqrt(p[cell] * q[cell]);
      if (!(confidence >= (isScan ? 0.15 : threshold))) return;
      const place = (values, at) => [stride * (i + values[at]), stride * (j + values[at + 1])];
      const [w, h] = [2, 3].map((n) => stride * Math.exp(boxes[4 * cell + n]));
      const landmarks = FIVE.map((n) => place(points, 10 * cell + 2 * n));
      faces.push({ box: boxAround(place(boxes, 4 * cell), w, h), confidence, landmarks });
    });
  });
  return suppress(faces, 0.3);
}

export async function retinaface(image, { network }, { threshold }) {
  const { width, height } = image;
  const [{ data }] = await runOnPlanes(network, width, height, (...at) => valueAt(image, ...at));
  const faces = [];
  let start = 0;
  for (const [grid, stride] of STRIDES.entries()) {
    for (const [i, j] of cells(width, height, stride)) {
      for (const side of [16 * 4 ** grid, 32 * 4 ** grid]) {
        const values = data.subarray(start, start + 15);
        start += 15;
        if (!(values[0] >= threshold)) continue;
        const place = (at) =>
          [i, j].map((k, n) => stride * (k + 0.5) + 0.1 * side * values[at + n]);
        const [w, h] = [3, 4].map((n) => side * Math.exp(0.2 * values[n]));
        const landmarks = FIVE.map((n) => place(5 + 2 * n));
        faces.push({ box: boxAround(place(1), w, h), confidence: values[0], landmarks });
      }
    }
  }
  return suppress(faces, 0.4, 1);
}

export async function scrfd(image, { network }, { threshold, tiled, isFirstCopy }) {
  const [width, height] = isFirstCopy || tiled ? [640, 640] : paddedSides(image);
  const scaled = (...at) => (valueAt(image, ...at) - 127.5) / 128;
  const outputs = await runOnPlanes(network, width, height, scaled);
  const [strides, rowsPerCell] = outputs.length === 9 ? [STRIDES, 2] : [[...STRIDES, 64, 128], 1];
  const faces = [];
  strides.forEach((stride, grid) => {
    const [confidences, edges, points] = [0, 1, 2].map(
      (n) => outputs[n * strides.length + grid].data,
    );
    const places = cells(width, height, stride);
    confidences.forEach((confidence, row) => {
      if (!(confidence >= threshold)) return;
      const [i, j] = places[Math.floor(row / rowsPerCell)];
      const [left, top, right, bottom] = edges.subarray(4 * row);
      const box = [i - left, j - top, i + right, j + bottom].map((value) => stride * value);
      const place = (at) => [stride * (i + points[at]), stride * (j + points[at + 1])];
      faces.push({ box, confidence, landmarks: FIVE.map((n) => place(10 * row + 2 * n)) });
    });
  });
  return suppress(faces, 0.4, 1);
}

export async function centerface(image, { network }, { threshold }) {
  const [width, height] = paddedSides(image);
  const outputs = await runOnPlanes(network, width, height, (...at) => valueAt(image, ...at));
  const places = cells(width, height, 4);
  const faces = [];
  places.forEach(([i, j], cell) => {
    const value = (output, n) => outputs[output].data[n * places.length + cell];
    if (!(value(0, 0) >= threshold)) return;
    const [h, w] = [0, 1].map((n) => 4 * Math.exp(value(1, n)));
    const box = boxAround([4 * (i + value(2, 1) + 0.5), 4 * (j + value(2, 0) + 0.5)], w, h);
    const landmarks = FIVE.map((n) => [
      box[0] + value(3, 2 * n + 1) * w,
      box[1] + value(3, 2 * n) * h,
    ]);
    faces.push({ box, confidence: value(0, 0), landmarks });
  });
  return suppress(faces, 0.3);
}

function paddedSides({ width, height }) {
  return [width, height].map((side) => Math.ceil(side / 32) * 32);
}

/** Returns the column and the row of each cell of a grid, row by row. */
function cells(width, height, stride) {
  const columns = Math.ceil(width / stride);
  const length = columns * Math.ceil(height / stride);
  return Array.from({ length }, (_, cell) => [cell % columns, Math.floor(cell / columns)]);
}
