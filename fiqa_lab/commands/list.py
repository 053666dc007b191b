"""``list``: what there is, and where its weights come from."""

from fiqa_lab import config
from fiqa_lab.errors import unknown
from fiqa_lab.store.weights import Source

GROUPS = ("dataset", "recognizer", "aligner", "scorer", "model")


def _weights(group: str, entry: config.Entry) -> str:
    entry = config.load(group, entry["detector"]) if "detector" in entry else entry
    if "weights" not in entry:
        return "ready"
    source = Source(**config.weights_source(entry))
    if source.find():
        return "ready"
    if source.url:
        return "downloads"
    ways = [way for way, open_ in (("fetch", source.page), ("train", source.train)) if open_]
    return " or ".join(ways) or "your file"


def run(words: list[str]) -> None:
    for group in words or GROUPS:
        if group not in GROUPS:
            raise unknown("group", group, GROUPS)
        print(f"\n{group}=")
        for name in config.choices(group):
            entry = config.load(group, name)
            state = "" if group in ("dataset", "model") else f"{_weights(group, entry):16}"
            kind = f"{entry.get('kind', '')!s:12}" if group == "scorer" else ""
            print(f"  {name:21}{state}{kind}{entry.get('about', '')}")
    print("\n'fetch': there is no direct link; using the name tells you where to get the file.")
