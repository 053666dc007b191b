// Reads and resizes images, as steps 1 and 2 of docs/bundles.md describe.
// An image is {data, width, height}, where data has red, green and blue bytes, row by row.

import sharp from "sharp";

/** Returns a file's image as a viewer shows it. */
export async function readPhoto(path) {
  const upright = sharp(path).autoOrient().flatten({ background: "white" }).toColourspace("srgb");
  const { data, info } = await upright.raw().toBuffer({ resolveWithObject: true });
  return { data, width: info.width, height: info.height };
}

/** Returns the part of an image from (left, top) up to (right, bottom). */
export function cutOut(image, [left, top, right, bottom]) {
  return drawn(right - left, bottom - top, (x, y, channel) =>
    valueAt(image, left + x, top + y, channel),
  );
}

/** Returns the image at another size. Each new pixel is the mean of the area that it covers. */
export function resizeByArea(image, width, height) {
  if (width >= image.width) return resizeRoughly(image, width, height);
  const columns = coveredPixels(image.width, width);
  const rows = coveredPixels(image.height, height);
  return drawn(width, height, (column, row, channel) => {
    let mean = 0;
    for (const [y, rowShare] of rows[row]) {
      for (const [x, columnShare] of columns[column]) {
        mean += rowShare * columnShare * valueAt(image, x, y, channel);
      }
    }
    return mean;
  });
}

/** Returns the image at another size, by halving it and then interpolating. */
export function resizeRoughly(image, width, height) {
  while (image.width > 2 * width && image.height > 2 * height) {
    image = resizeBilinearly(image, Math.floor(image.width / 2), Math.floor(image.height / 2));
  }
  return resizeBilinearly(image, width, height);
}

/** Returns the image at another size, in the integer arithmetic of OpenCV's INTER_LINEAR. */
export function resizeBilinearly(image, width, height) {
  const neighbours = (old, length) =>
    Array.from({ length }, (_, index) => {
      const place = clamp(((index + 0.5) * old) / length - 0.5, 0, old - 1);
      return [Math.floor(place), Math.round(2048 * (place % 1))];
    });
  const columns = neighbours(image.width, width);
  const rows = neighbours(image.height, height);
  return drawn(width, height, (column, row, channel) => {
    const [x, f] = columns[column];
    const [y, g] = rows[row];
    const inRow = (n) =>
      ((2048 - f) * valueAt(image, x, n, channel) + f * valueAt(image, x + 1, n, channel)) >> 4;
    return ((((2048 - g) * inRow(y)) >> 16) + ((g * inRow(y + 1)) >> 16) + 2) >> 2;
  });
}

export function clamp(value, lowest, highest) {
  return Math.min(Math.max(value, lowest), highest);
}

/** Returns an image with the values of a function of x, y and the channel, rounded to bytes. */
export function drawn(width, height, valueOf) {
  const data = new Uint8Array(width * height * 3);
  let index = 0;
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      for (let channel = 0; channel < 3; channel++)
        data[index++] = Math.round(valueOf(x, y, channel));
    }
  }
  return { data, width, height };
}

/** Returns one channel of a pixel. All outside the image is black. */
export function valueAt({ data, width, height }, x, y, channel) {
  const isInside = x >= 0 && x < width && y >= 0 && y < height;
  return isInside ? data[(y * width + x) * 3 + channel] : 0;
}

/** Returns one channel between pixels, bilinearly. */
export function interpolate(image, x, y, channel) {
  const left = Math.floor(x);
  const top = Math.floor(y);
  const inRow = (row) =>
    (left + 1 - x) * valueAt(image, left, row, channel) +
    (x - left) * valueAt(image, left + 1, row, channel);
  return (top + 1 - y) * inRow(top) + (y - top) * inRow(top + 1);
}

/** Returns, for each of count new pixels along a side, the old pixels under it and their shares. */
function coveredPixels(length, count) {
  const step = length / count;
  return Array.from({ length: count }, (_, index) => {
    const start = index * step;
    const end = Math.min(length, start + step);
    const covered = [];
    for (let old = Math.floor(start); old < end; old++) {
      covered.push([old, (Math.min(end, old + 1) - Math.max(start, old)) / step]);
    }
    return covered;
  });
}
