// Step 3 of docs/bundles.md: crops a face.

import { drawn, interpolate, resizeBilinearly, resizeByArea } from "./pixels.mjs";

const TEMPLATE = [
  [38.2946, 51.6963],
  [73.5318, 51.5014],
  [56.0252, 71.7366],
  [41.5493, 92.3655],
  [70.7299, 92.2041],
];
const TEMPLATE_SIDE = 112;
const MAX_OVERSAMPLING = 48;

/** Returns a face's crop, as the manifest's aligner asks for it. */
export function crop(photo, face, aligner, size) {
  const { toPhoto, shrinkage } =
    aligner.box === null ? landmarkMap(face.landmarks, size) : boxMap(face.box, aligner, size);
  const k = shrinkage < 2 ? 1 : Math.min(Math.ceil(shrinkage), MAX_OVERSAMPLING);
  const shifts = Array.from({ length: k }, (_, i) => (i + 0.5) / k - 0.5);
  return drawn(size, size, (x, y, channel) => {
    let sum = 0;
    for (const down of shifts) {
      for (const right of shifts)
        sum += interpolate(photo, ...toPhoto(x + right, y + down), channel);
    }
    return sum / (k * k);
  });
}

/** Returns the crop for the kind "whole". */
export function wholeCrop(photo, size) {
  const isLarger = Math.min(photo.width, photo.height) > size;
  return (isLarger ? resizeByArea : resizeBilinearly)(photo, size, size);
}

/** Returns the map from the crop back to the photograph that fits the landmarks to the template. */
function landmarkMap(landmarks, size) {
  const points = TEMPLATE.map((point) => point.map((value) => (value * size) / TEMPLATE_SIDE));
  const [meanX, meanY] = centroid(landmarks);
  const [pointsX, pointsY] = centroid(points);
  let along = 0;
  let across = 0;
  let spread = 0;
  landmarks.forEach((landmark, index) => {
    const [x, y] = [landmark[0] - meanX, landmark[1] - meanY];
    const [X, Y] = [points[index][0] - pointsX, points[index][1] - pointsY];
    along += x * X + y * Y;
    across += x * Y - y * X;
    spread += x * x + y * y;
  });
  const a = along / spread;
  const b = across / spread;
  const squaredScale = a * a + b * b;
  const toPhoto = (X, Y) => [
    meanX + (a * (X - pointsX) + b * (Y - pointsY)) / squaredScale,
    meanY + (a * (Y - pointsY) - b * (X - pointsX)) / squaredScale,
  ];
  return { toPhoto, shrinkage: 1 / Math.sqrt(squaredScale) };
}

/** Returns the map from the crop back to the photograph that fills the crop with the box. */
function boxMap([x1, y1, x2, y2], aligner, size) {
  let width = (x2 - x1) * aligner.box;
  let height = (y2 - y1) * aligner.box;
  if (aligner.square) width = height = Math.min(width, height);
  const toPhoto = (X, Y) => [
    (x1 + x2 - width) / 2 + ((X + 0.5) * width) / size - 0.5,
    (y1 + y2 - height) / 2 + ((Y + 0.5) * height) / size - 0.5,
  ];
  return { toPhoto, shrinkage: Math.sqrt(width * height) / size };
}

function centroid(points) {
  return [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
}
