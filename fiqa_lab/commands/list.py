"""The command ``list``, which prints the available data sets, networks and quality methods.

Each choice is a YAML file, and each kind of choice, such as ``scorer``, is a *group* of such files.
If a choice needs a file of network weights, the command also says whether that file is on this
machine, or how to get it.
"""

from fiqa_lab import config
from fiqa_lab.errors import unknown_name_error
from fiqa_lab.store.weights import WeightsSource

#: The groups of YAML files that can be listed, in the order in which they are printed.
GROUPS = ("dataset", "recognizer", "aligner", "scorer", "model")
#: The word that asks for the terms of use of the models that ship with fiqa_lab.
TERMS = "terms"


def _state_of_weights(group: str, entry: config.Entry) -> str:
    """Returns whether a choice's weights are ready, or how to get them. ``entry`` is its YAML.

    ``ready`` means that the weights are on this machine, or that none are needed. ``downloads``
    means that they are downloaded at first use. ``fetch`` means that the user must download them by
    hand, ``train`` that the user can train them, and ``your file`` that there is no known source.
    """
    if "detector" in entry:  # This aligner borrows another aligner's face detector and weights.
        entry = config.load(group, entry["detector"])
    if "weights" not in entry:
        return "ready"
    source = WeightsSource(**config.weights_source(entry))
    if source.find():
        return "ready"
    if source.url:
        return "downloads"
    ways = []
    if source.page:
        ways.append("fetch")
    if source.train:
        ways.append("train")
    return " or ".join(ways) or "your file"


def run(words: list[str]) -> None:
    """Prints a line for each choice in the groups that ``words`` name, or in all if it is empty."""
    if words == [TERMS]:
        _print_terms()
        return
    for group in words or GROUPS:
        if group not in GROUPS:
            raise unknown_name_error("group", group, GROUPS)
        print(f"\n{group}=")
        for name in config.choices(group):
            entry = config.load(group, name)
            line = f"  {name:21}"
            if group not in ("dataset", "model"):
                line += f"{_state_of_weights(group, entry):16}"
            if group == "scorer":
                line += f"{entry.get('kind', '')!s:12}"
            print(f"{line}{entry.get('about', '')}")
    print("\n'fetch': there is no direct link; using the name tells you where to get the file.")
    print(f"For the terms of the models that come with fiqa_lab: python -m fiqa_lab list {TERMS}")


def _print_terms() -> None:
    """Prints the terms of each model that ships with fiqa_lab, and those of all it learnt from."""
    from fiqa_lab.builder.terms import terms_as_text, terms_of_bundled_models  # which loads NumPy

    print("The models that come with fiqa_lab, and what they learnt from:")
    print(terms_as_text(terms_of_bundled_models()))
