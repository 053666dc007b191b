"""Quotes paths and other text, so that Hydra takes them exactly as the user typed them."""

import os
import re

from hydra.core.override_parser.types import Quote, QuotedString

from fiqa_lab.config.override import unquoted

#: The settings that a path may refer to, as in ``runs/${seed}/model.ckpt``.
PLACEHOLDER = r"\$\{(seed|train_seed|preset|model\.name|dataset\.name)\}"


def quoted(text: str) -> str:
    """Returns the text in Hydra's quotes, with a leading ``~`` expanded.

    Hydra replaces ``${...}`` by a setting's value even inside quotes. That is wanted for a
    ``PLACEHOLDER`` such as ``${seed}``. Any other ``${`` gets a backslash before it, so that it
    stays as typed. If the text is the path of an existing file, its placeholders are escaped too.
    """
    text = os.path.expanduser(unquoted(text))
    is_a_file = os.path.exists(text)

    def escape(match: re.Match[str]) -> str:
        backslashes = 2 * match[1]  # any backslashes before the ``$``, doubled to escape them
        is_placeholder = re.match(PLACEHOLDER, text[match.end(1) :])
        if is_placeholder and not is_a_file:
            return backslashes + "${"
        return backslashes + "\\${"

    escaped = re.sub(r"(\\*)\$\{", escape, text)
    return QuotedString(escaped, Quote.single).with_quotes()


def keys_in_placeholders(path: str) -> set[str]:
    """Returns the keys of the settings that a path refers to.

    For ``runs/${seed}/${model.name}`` they are ``seed`` and ``model``. The ``.name`` is dropped
    because the user sets that value by typing ``model=NAME``.
    """
    return {name.removesuffix(".name") for name in re.findall(PLACEHOLDER, path)}
