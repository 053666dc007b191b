// Tells a page that embeds this one of the photograph, if that page's origin may have it.

import { settings } from "./page_settings.js";

export const isEmbedded = window.parent !== window;

/** Sends an event of this type as a DOM event, and from an iframe as a message too. */
export function announce(type, detail = {}) {
  // A page of another origin can listen to neither of these, and frameElement is then null.
  for (const target of [document, window.frameElement]) {
    target?.dispatchEvent(new CustomEvent(type, { detail, bubbles: true }));
  }
  if (!isEmbedded) return;
  // The browser delivers a message only if the parent has the origin that is named. It logs an
  // error otherwise, so the other origins are skipped if the browser tells us the parent's.
  const parentOrigin = location.ancestorOrigins?.[0] ?? "null";
  const allowed = [...new Set([location.origin, ...settings.allowed_origins])];
  const origins = allowed.filter((origin) => parentOrigin === "null" || parentOrigin === origin);
  for (const origin of origins) window.parent.postMessage({ type, ...detail }, origin);
  if (!origins.length) console.warn(`${parentOrigin} gets no ${type}: name it in allowed_origins.`);
}
