// Step 5 of docs/bundles.md: applies the threshold and the rules, and says why it rejects.

import { valueAt } from "./pixels.mjs";
import { rollOf } from "./roll.mjs";

/** Each rule returns a reason if the face's framing breaks its limit. */
export const RULES = {
  max_faces: ({ faces }, limit) => !(faces <= limit) && "several_faces",
  min_margin: ({ margin }, limit) => !(margin >= limit) && "out_of_frame",
  min_eye_distance: ({ eyeDistance }, limit) => !(eyeDistance >= limit) && "too_far",
  max_roll: ({ roll, isSideways }, limit) =>
    !(roll <= limit) && (isSideways ? "sideways" : "tilted"),
};
const CLEAR_COST = 0.5;
const ONLY_IF_CLEAR = ["dark", "bright", "colour_cast", "no_colour", "filter"];
const EXPLAINS = {
  out_of_frame: ["pose", "tilted", "occlusion", "uneven_light", "dark"],
  too_far: ["low_resolution", "blur", "compression"],
};

/** Returns the reasons for which a result is rejected. With none, it is accepted. */
export function reasonsToReject(
  { status, score, face, outputs, pixels },
  photo,
  { threshold, rules },
) {
  if (status !== "ok") return [status === "undefined" ? "low_quality" : status];
  const framing = face ? framingOf(face, photo) : {};
  const reasons = Object.entries(RULES)
    .map(([name, check]) => name in rules && check(framing, rules[name]))
    .filter(Boolean);
  if (score >= threshold && !reasons.length) return [];
  if (score < threshold) {
    if (framing.hasSlippedOut) reasons.push("out_of_frame");
    reasons.push(...faultsBehind(correctedCosts(outputs, pixels), threshold - score));
  }
  const explained = reasons.flatMap((reason) => EXPLAINS[reason] ?? []);
  const kept = [...new Set(reasons)].filter((reason) => !explained.includes(reason));
  return kept.length ? kept : ["low_quality"];
}

function framingOf({ landmarks, face_count, roll }, photo) {
  const [eye, otherEye, nose, corner, otherCorner] = landmarks;
  const inXAndY = (valueOf) => [0, 1].map(valueOf);
  const between = inXAndY((i) => (eye[i] + otherEye[i]) / 2);
  const across = inXAndY((i) => otherEye[i] - eye[i]);
  const down = inXAndY((i) => (corner[i] + otherCorner[i]) / 2 - between[i]);
  const length = Math.hypot(...down);
  const halfWidth = 0.95 * Math.min(1, Math.hypot(...across) / (0.8 * length));
  const margins = inXAndY((i) => {
    const centre = between[i] + 0.525 * down[i];
    const reach = Math.hypot(1.225 * down[i], halfWidth * down[1 - i]);
    const rooms = [centre, [photo.width, photo.height][i] - centre];
    return rooms.map((room) => (room - reach) / (1.9 * length));
  });
  const noseOffset = (nose[0] - between[0]) * down[1] - (nose[1] - between[1]) * down[0];
  const slipped = Math.abs(noseOffset) > 0.22 * length ** 2 ? -0.3 : -0.1;
  const degrees = (y, x) => (Math.abs(Math.atan2(y, x)) * 180) / Math.PI;
  return {
    faces: face_count,
    margin: Math.min(...margins.flat()),
    hasSlippedOut: margins.some((pair) => Math.min(...pair) < slipped && Math.max(...pair) > 0.3),
    eyeDistance: Math.max(Math.hypot(...across), 0.8 * length),
    roll: Math.abs(roll ?? rollOf(landmarks)),
    isSideways: degrees(...down) >= 60,
  };
}

/** Returns each fault's cost, with 0 for a fault of exposure that the crop belies. */
function correctedCosts(outputs, crop) {
  const costs = {};
  for (const [name, value] of Object.entries(outputs)) {
    if (name.startsWith("cost_")) costs[name.replace("cost_", "")] = value;
  }
  if (!("dark" in costs && "bright" in costs)) return costs;
  const edge = Math.floor(0.3 * crop.width);
  const levels = [];
  for (let y = edge; y < crop.height - edge; y += 3) {
    for (let x = edge; x < crop.width - edge; x += 3) {
      levels.push((valueAt(crop, x, y, 0) + valueAt(crop, x, y, 1) + valueAt(crop, x, y, 2)) / 3);
    }
  }
  levels.sort((first, second) => first - second);
  if (levels[Math.floor(levels.length / 2)] > 128) costs.dark = 0;
  if (levels[Math.floor(0.85 * levels.length)] < 128 || costs.dark >= CLEAR_COST) costs.bright = 0;
  return costs;
}

function faultsBehind(costs, shortfall) {
  const faults = [];
  let together = 0;
  for (const [fault, cost] of Object.entries(costs).sort((first, second) => second[1] - first[1])) {
    const isNeeded = together < shortfall && cost >= Math.max(0.1, shortfall / 5);
    if (cost >= CLEAR_COST || (isNeeded && !ONLY_IF_CLEAR.includes(fault))) {
      faults.push(fault);
      together += cost;
    }
  }
  return faults;
}
