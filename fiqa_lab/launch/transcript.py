"""Records what a command prints while it runs inside a user's program, in place of showing it."""

import re
import sys
from typing import Any, TextIO

#: The packages whose printing is the command's. Lightning prints the line for each epoch.
COMMANDS_PACKAGES = ("fiqa_lab", "pytorch_lightning")
#: A paragraph that ``print_wrapped`` printed as a note or a caution, with its indented lines.
NOTE = re.compile(r"^(?:Note|Caution): (.*(?:\n +\S.*)*)", re.MULTILINE)


class Transcript:
    """Stands in for ``sys.stdout``. What the user's own code prints, on any thread, still shows.

    Args:
        stream: The real ``sys.stdout``.
        verbose: Whether the command's own text is shown too.
    """

    def __init__(self, stream: TextIO, verbose: bool) -> None:
        self._stream = stream
        self._verbose = verbose
        self._parts: list[str] = []

    def write(self, text: str) -> int:
        """Records the text if the command wrote it, and shows it if it is to be seen."""
        writer = sys._getframe(1).f_globals.get("__name__", "")
        is_commands = writer.partition(".")[0] in COMMANDS_PACKAGES
        if is_commands:
            self._parts.append(text)
        if self._verbose or not is_commands:
            self._stream.write(text)
        return len(text)

    def notes(self) -> list[str]:
        """Returns the notes and cautions that the command printed, each on one line."""
        return [" ".join(note.split()) for note in NOTE.findall("".join(self._parts))]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
