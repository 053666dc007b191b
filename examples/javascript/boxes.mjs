// Measures boxes, which are [x1, y1, x2, y2]. With end = 1, a box is inclusive.

export function sides([x1, y1, x2, y2], end = 0) {
  return [x2 - x1 + end, y2 - y1 + end];
}

export function area(box, end = 0) {
  const [width, height] = sides(box, end);
  return Math.max(0, width) * Math.max(0, height);
}

export function size(box) {
  return Math.sqrt(area(box));
}

export function centre([x1, y1, x2, y2]) {
  return [(x1 + x2) / 2, (y1 + y2) / 2];
}

export function boxAround([x, y], width, height) {
  return [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
}

export function intersection(first, second) {
  return first.map((value, i) => (i < 2 ? Math.max : Math.min)(value, second[i]));
}

export function overUnion(first, second, end = 0) {
  const shared = area(intersection(first, second), end);
  return shared / (area(first, end) + area(second, end) - shared);
}

export function overSmaller(first, second, end = 0) {
  return area(intersection(first, second), end) / Math.min(area(first, end), area(second, end));
}

/** Returns the faces without those that overlap a more confident one by more than the limit. */
export function suppress(faces, limit, end = 0, overlap = overUnion) {
  const kept = [];
  for (const face of faces.toSorted((first, second) => second.confidence - first.confidence)) {
    if (!kept.some((other) => overlap(face.box, other.box, end) > limit)) kept.push(face);
  }
  return kept;
}
