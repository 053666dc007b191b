// Makes the pictures that are sent, from a camera's frame or a chosen file.
//
// A picture is {file, width, height, isShrunk}. Its width and height are 0 if this browser cannot
// decode it. It is shrunk if it has fewer pixels than its source.

import { settings, word } from "./page_settings.js";

const FINE_QUALITY = 0.95; // of a JPEG, from 0 to 1; stronger compression would lower the score
const TIGHT_QUALITY = 0.9; // for a picture that is too large at the fine quality
const SHRINK_MARGIN = 0.95; // each side is shrunk a little more than should be needed
const MIN_SIDE = 64; // pixels; a picture is not shrunk below this
const MAX_CANVAS_PIXELS = 16e6; // Safari on a phone draws no more
// A file beyond these is refused, since decoding it could use up a phone's memory.
const MAX_FILE_BYTES = 100e6;
const MAX_FILE_PIXELS = 120e6;

/** Thrown if a picture cannot be checked. Its `message` tells the person why. */
export class NotChecked extends Error {
  /** `remedy` says what to do about a chosen file. */
  constructor(message, remedy = word("choose_another")) {
    super(message);
    this.remedy = remedy;
  }
}

/** Returns the camera's present frame as a picture of at most `maxBytes`. */
export function framePicture(video, maxBytes) {
  return jpegPicture(video, video.videoWidth, video.videoHeight, maxBytes);
}

/** A file that the person chose, from which pictures of different sizes can be made. */
export class ChosenFile {
  #file;
  #image; // null if this browser cannot decode the file, as most cannot decode HEIC or TIFF
  #pictures = new Map(); // the JPEGs made so far, by their limit in bytes

  constructor(file, image) {
    this.#file = file;
    this.#image = image;
  }

  /** Reads a file, or throws NotChecked if it is huge or cannot be read. */
  static async open(file) {
    if (file.size > MAX_FILE_BYTES) throw new NotChecked(word("too_large"));
    // A copy, so that the bytes that were accepted stay the same if the file on disk changes.
    const bytes = await file.arrayBuffer().catch(() => {
      throw new NotChecked(word("unreadable"));
    });
    const copy = new File([bytes], file.name, { type: file.type });
    const image = await loadedImage(copy);
    if (image && image.naturalWidth * image.naturalHeight > MAX_FILE_PIXELS) {
      throw new NotChecked(word("too_large"));
    }
    return new ChosenFile(copy, image);
  }

  /**
   * Returns the file itself as a picture if it is small enough, and otherwise an upright JPEG of at
   * most `wishedBytes`. A file that cannot be decoded cannot be shrunk, and may have `maxBytes`.
   */
  async picture(wishedBytes, maxBytes) {
    const file = this.#file;
    if (!this.#image) {
      if (file.size > maxBytes) throw new NotChecked(word("too_large"));
      return { file, width: 0, height: 0, isShrunk: false };
    }
    const bytes = Math.min(wishedBytes, maxBytes);
    // Browsers give this size, and draw the image, as its EXIF orientation says.
    const { naturalWidth: width, naturalHeight: height } = this.#image;
    if (file.size <= bytes && width * height <= settings.max_pixels) {
      return { file, width, height, isShrunk: false };
    }
    if (!this.#pictures.has(bytes)) {
      this.#pictures.set(bytes, await jpegPicture(this.#image, width, height, bytes));
    }
    return this.#pictures.get(bytes);
  }
}

/** Returns a file as an image element, or null if this browser cannot decode it. */
async function loadedImage(file) {
  const image = new Image();
  await new Promise((done) => {
    image.onload = done;
    image.onerror = done;
    image.src = URL.createObjectURL(file);
  });
  URL.revokeObjectURL(image.src);
  return image.naturalWidth ? image : null;
}

/** Returns a canvas that shows an image or video at this size, or smaller if a limit demands it. */
function drawn(source, width, height) {
  const maxPixels = Math.min(settings.max_pixels, MAX_CANVAS_PIXELS);
  const scale = Math.min(1, Math.sqrt(maxPixels / (width * height)));
  const canvas = document.createElement("canvas");
  canvas.width = Math.floor(width * scale);
  canvas.height = Math.floor(height * scale);
  const context = canvas.getContext("2d");
  context.fillStyle = "white"; // the service too lays transparency over white
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(source, 0, 0, canvas.width, canvas.height);
  return canvas;
}

/**
 * Returns an image or a video's frame as a JPEG picture of at most `maxBytes`. It gives up some
 * quality before any pixels, since the service's rules judge the size of the face in what is sent.
 */
async function jpegPicture(source, sourceWidth, sourceHeight, maxBytes) {
  const whole = drawn(source, sourceWidth, sourceHeight); // a copy, as a video moves on meanwhile
  let canvas = whole;
  let blob = await encoded(canvas, FINE_QUALITY);
  if (blob.size > maxBytes) blob = await encoded(canvas, TIGHT_QUALITY);
  while (blob.size > maxBytes) {
    const scale = SHRINK_MARGIN * Math.sqrt(maxBytes / blob.size);
    const width = canvas.width * scale;
    const height = canvas.height * scale;
    if (Math.min(width, height) < MIN_SIDE) throw new NotChecked(word("too_large"));
    canvas = drawn(whole, width, height);
    blob = await encoded(canvas, TIGHT_QUALITY);
  }
  const file = new File([blob], "photograph.jpg", { type: blob.type });
  return { file, width: canvas.width, height: canvas.height, isShrunk: canvas.width < sourceWidth };
}

/** Returns a canvas as the bytes of a JPEG. */
async function encoded(canvas, quality) {
  const blob = await new Promise((done) => canvas.toBlob(done, "image/jpeg", quality));
  if (!blob) throw new NotChecked(word("too_large")); // the browser is out of memory
  return blob;
}
