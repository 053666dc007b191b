// Prints a line of JSON for each photograph: node assess.mjs BUNDLE PHOTO ...

import { loadGate } from "./gate.mjs";
import { readPhoto } from "./pixels.mjs";

const [bundle, ...images] = process.argv.slice(2);
if (!images.length) {
  console.error("usage: node assess.mjs BUNDLE PHOTO ...");
  process.exit(2);
}
const assess = await loadGate(bundle);
for (const image of images) {
  const photo = await readPhoto(image).catch(() => null);
  console.log(JSON.stringify({ image, ...(await assess(photo)) }));
}
