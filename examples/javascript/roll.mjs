// The roll in step 5 of docs/bundles.md, clockwise in degrees.

import { boxAround, centre, intersection, sides, size } from "./boxes.mjs";
import { yunet } from "./detectors.mjs";
import { cutOut, drawn, interpolate, resizeByArea } from "./pixels.mjs";

/** Returns the roll that five landmarks show. */
export function rollOf([eye, otherEye, , corner, otherCorner]) {
  const across = [0, 1].map((i) => otherEye[i] - eye[i]);
  const down = [0, 1].map((i) => (corner[i] + otherCorner[i] - eye[i] - otherEye[i]) / 2);
  return (Math.atan2(across[1] - down[0], across[0] + down[1]) * 180) / Math.PI;
}

/** Returns the roll that YuNet shows in three turned close-ups of a face. */
export async function rollInCloseUps(photo, face, networks, settings) {
  const ofLandmarks = rollOf(face.landmarks);
  if (face.confidence >= 0.92 && Math.abs(ofLandmarks) < 5) return ofLandmarks;
  const scale = 56 / size(face.box);
  const side = (96 * Math.SQRT2) / scale;
  const around = boxAround(centre(face.box), side, side).map(Math.floor);
  const part = intersection(around, [0, 0, photo.width, photo.height]);
  const copy = resizeByArea(cutOut(photo, part), ...sides(part).map((n) => Math.round(n * scale)));
  const [middleX, middleY] = centre(face.box).map((value, i) => (value - part[i]) * scale);
  let sum = 0;
  let weights = 0;
  for (const angle of [-40, 0, 40]) {
    const [cos, sin] = [Math.cos, Math.sin].map((of) => of((angle * Math.PI) / 180));
    const closeUp = drawn(96, 96, (column, row, channel) => {
      const [x, y] = [column - 48, row - 48];
      return interpolate(copy, middleX + cos * x - sin * y, middleY + sin * x + cos * y, channel);
    });
    const found = await yunet(closeUp, networks, settings);
    const [best] = found.sort((first, second) => second.confidence - first.confidence);
    if (!best) continue;
    const weight = Math.exp(100 * best.confidence);
    sum += weight * (angle + rollOf(best.landmarks));
    weights += weight;
  }
  return weights ? sum / weights : ofLandmarks;
}
