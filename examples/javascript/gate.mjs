// Loads a bundle, and takes a photograph through the steps of docs/bundles.md.

import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";

import { strFromU8, unzipSync } from "fflate";

import { crop, wholeCrop } from "./crop.mjs";
import { RULES, reasonsToReject } from "./decide.mjs";
import { loadNetwork } from "./network.mjs";
import { drawn } from "./pixels.mjs";
import { rollInCloseUps } from "./roll.mjs";
import { search } from "./search.mjs";

const FORMAT = 4;

/** Returns a function that assesses a photograph from readPhoto, or null for an unreadable one. */
export async function loadGate(path) {
  const members = unzipSync(await readFile(path));
  const manifest = JSON.parse(strFromU8(members["gate.json"]));
  if (manifest.format !== FORMAT) throw new Error(`${path} is not in format ${FORMAT}.`);
  for (const rule of Object.keys(manifest.rules)) {
    if (!Object.hasOwn(RULES, rule)) throw new Error(`This program cannot apply the rule ${rule}.`);
  }
  const load = (name) => {
    const checksum = createHash("sha256").update(members[name]).digest("hex");
    if (checksum !== manifest.sha256[name]) throw new Error(`${name} in ${path} is damaged.`);
    return loadNetwork(members[name]);
  };
  const { detector, aligner } = manifest;
  const networks = {};
  for (const name of detector.networks) networks[name] = await load(`detector/${name}.onnx`);
  const scorer = await load("scorer.onnx");
  const { size } = manifest.scorer;
  const outputsOf = async ({ data }) => (await scorer(data, [1, size, size, 3]))[0].data;

  const pattern = drawn(size, size, (x, y, c) => (x * (2 + c) + Math.floor((y * y) / 32)) % 256);
  const expected = manifest.score_of_pattern;
  const error = Math.abs((await outputsOf(pattern))[0] - expected);
  if (!(error <= 0.001 * Math.max(1, Math.abs(expected)))) {
    throw new Error(`The scorer of ${path} gives other scores here than where it was exported.`);
  }

  async function scored(photo) {
    if (!photo) return { status: "unreadable" };
    const isWhole = detector.kind === "whole";
    const face = isWhole ? undefined : await search(photo, detector, networks);
    if (!isWhole && !face) return { status: "no_face" };
    if (detector.kind === "yunet" && "max_roll" in manifest.rules) {
      face.roll = await rollInCloseUps(photo, face, networks, detector.settings);
    }
    const pixels = isWhole ? wholeCrop(photo, size) : crop(photo, face, aligner, size);
    const [score, ...others] = await outputsOf(pixels);
    if (!Number.isFinite(score)) return { status: "undefined", face };
    const outputs = Object.fromEntries(
      others.map((value, i) => [manifest.scorer.outputs[i + 1], value]),
    );
    return { status: "ok", score, face, outputs, pixels };
  }

  return async (photo) => {
    const result = await scored(photo);
    const { status, score = null, face } = result;
    const reasons = manifest.threshold === null ? null : reasonsToReject(result, photo, manifest);
    return {
      status,
      score,
      percentile:
        score === null || !manifest.reference ? null : percentile(score, manifest.reference),
      accept: reasons && !reasons.length,
      reasons: reasons ?? [],
      face_count: status === "no_face" ? 0 : null,
      ...face,
    };
  };
}

function percentile(score, { quantiles }) {
  const above = quantiles.findIndex((quantile) => quantile > score);
  if (above <= 0) return above === 0 ? 0 : 100;
  const [low, high] = quantiles.slice(above - 1);
  return (above - 1 + (score - low) / (high - low)) / 2;
}
