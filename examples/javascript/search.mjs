// Step 2 of docs/bundles.md: finds the subject of a photograph.

import { boxAround, centre, intersection, overSmaller, sides, size } from "./boxes.mjs";
import { centerface, retinaface, scrfd, yunet } from "./detectors.mjs";
import { mtcnn } from "./mtcnn.mjs";
import { cutOut, resizeByArea, resizeRoughly } from "./pixels.mjs";

const KINDS = {
  mtcnn: { detect: mtcnn, clearLevel: 0.97, glanceSide: 160 },
  yunet: { detect: yunet, clearLevel: 0.82, glanceSide: 128 },
  retinaface: { detect: retinaface, clearLevel: 0.96 },
  scrfd: { detect: scrfd, clearLevel: 0.6 },
  centerface: { detect: centerface, clearLevel: 0.55 },
};

/** Returns the subject with the number of faces, or undefined if there is none. */
export async function search(photo, { kind, settings }, networks) {
  const { detect, clearLevel, glanceSide } = KINDS[kind];
  const shorterSide = Math.min(photo.width, photo.height);
  const isClear = (face) => face.confidence >= Math.max(clearLevel, settings.threshold);
  const weight = (face) => size(face.box) * centrality(face, photo);
  const isDominant = (face) => weight(face) >= shorterSide / 4;
  const prominence = (face) => weight(face) * face.confidence;

  /** Returns the faces in a copy of a part of the photograph, the most prominent first. */
  async function facesIn(part, scale, options = {}) {
    const lengths = sides(part);
    const newLengths = lengths.map((length) => Math.max(1, Math.round(length * scale)));
    const copy = (options.isScan ? resizeRoughly : resizeByArea)(
      cutOut(photo, part),
      ...newLengths,
    );
    const toPhoto = (values) =>
      values.map(
        (value, i) => part[i % 2] + ((value + 0.5) * lengths[i % 2]) / newLengths[i % 2] - 0.5,
      );
    const faces = await detect(copy, networks, { ...settings, ...options });
    return faces
      .map(({ box, confidence, landmarks }) => ({
        box: toPhoto(box),
        confidence,
        landmarks: landmarks.map(toPhoto),
      }))
      .sort((first, second) => prominence(second) - prominence(first));
  }

  /** Returns the face from a closer look, if it was narrow at the scale at which it was seen. */
  async function closer(face, seenScale, leastWidth, maxScale) {
    const [width] = sides(face.box);
    if (seenScale >= maxScale || width * seenScale >= leastWidth) return face;
    const part = intersection(
      boxAround(centre(face.box), 2.6 * width, 2.6 * width).map(Math.floor),
      whole,
    );
    const [x, y] = centre(face.box);
    const shift = ({ box }) => Math.max(Math.abs(centre(box)[0] - x), Math.abs(centre(box)[1] - y));
    const found = await facesIn(part, Math.min(maxScale, 100 / width));
    const [nearest] = found.sort((first, second) => shift(first) - shift(second));
    return nearest && shift(nearest) < width / 3 ? nearest : face;
  }

  const whole = [0, 0, photo.width, photo.height];
  const firstScale = Math.min(1, settings.max_side / Math.max(photo.width, photo.height));
  const faces = await facesIn(whole, firstScale, { isFirstCopy: true });
  const withCount = (subject) => {
    const leastSize = settings.quick ? size(subject.box) / 3 : 0;
    const isOther = (face) =>
      isClear(face) && areApart(face, subject) && size(face.box) >= leastSize;
    return { ...subject, face_count: 1 + faces.filter(isOther).length };
  };
  if (settings.quick) {
    const scale = Math.min(firstScale, glanceSide / shorterSide);
    const [glanced, ...others] = await facesIn(whole, scale, { isScan: true });
    const isRival = (face) => areApart(face, glanced) && weight(face) >= 0.7 * prominence(glanced);
    if (glanced && isClear(glanced) && isDominant(glanced) && !others.some(isRival)) {
      return withCount(await closer(glanced, scale, 40, 2));
    }
  }
  const subject = faces.find((face) => isClear(face) || isDominant(face));
  return subject && withCount(await closer(subject, firstScale, 80, 1));
}

function areApart(first, second) {
  return overSmaller(first.box, second.box) < 0.5;
}

function centrality({ box }, photo) {
  const [x, y] = centre(box);
  const squaredDistance = (x / photo.width - 0.5) ** 2 + (y / photo.height - 0.5) ** 2;
  return Math.exp(-squaredDistance / (2 * 0.22 ** 2));
}
