// The settings and the words that the service wrote into the page. See page.py.

export const settings = JSON.parse(document.getElementById("settings").textContent);

/** Returns one of the page's words or sentences, with each {name} in it replaced by its value. */
export function word(key, values = {}) {
  return settings.words[key].replace(/\{(\w+)\}/g, (_, name) => values[name]);
}
