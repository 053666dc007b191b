"""The sentences that tell a person how to take a better photograph, one for each reason.

A reason is a word such as ``blur``. It comes from the scorer, from a gate's rules, or from a file
that could not be assessed. A user may replace the sentences, as for another language.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from fiqa_lab.core.reasons import ADVICE
from fiqa_lab.errors import UserError, unknown_name_error

#: The reason of a rejected face in which no single fault stands out.
LOW_QUALITY = "low_quality"
#: The reasons that only a gate's rules give.
RULE_ADVICE = {
    "several_faces": "Make sure that nobody else is in the picture.",
    "out_of_frame": "Keep your whole face in the picture, from forehead to chin and ear to ear.",
    "too_far": "Move closer to the camera, or send a larger picture.",
    "tilted": "Hold your head upright, and the camera straight.",
    "sideways": "The picture is sideways or upside down. Turn it upright, and send it again.",
    "too_close": "Move a little further from the camera.",
    "off_centre": "Put your face in the middle of the picture, with room around your head.",
    "exposure": "Move into soft, even light that is neither dim nor glaring.",
    "eyes_closed": "Keep both eyes open.",
    "mouth_open": "Close your mouth.",
    "background": "Stand in front of a plain wall.",
}
#: The reasons for a rejection that name no fault of the face.
GENERAL_ADVICE = {
    LOW_QUALITY: "Take another photograph, sharp and from the front, with your face in full view.",
    "no_face": "No face was found. Show your whole face, in the middle of the picture.",
    "unreadable": "The file could not be read. Send the photograph again, as a JPEG or PNG.",
    "too_large": "The file is too large. Send a smaller photograph.",
}
#: Every reason that a result can have, with its sentence in English.
DEFAULT_ADVICE = ADVICE | RULE_ADVICE | GENERAL_ADVICE
EXAMPLE = '{"blur": "Halten Sie die Kamera ruhig."}'

#: Sentences by their reasons, or the path of a JSON file that holds them.
AdviceLike = Mapping[str, str] | str | os.PathLike[str]


def read_advice(advice: AdviceLike) -> dict[str, str]:
    """Returns a user's own sentences by their reasons, having checked them.

    Raises:
        UserError: If the file cannot be read, a reason is unknown, or a sentence is empty.
    """
    sentences = _read_file(Path(advice)) if isinstance(advice, str | os.PathLike) else advice
    if not isinstance(sentences, Mapping):
        raise UserError(f"advice must give a sentence for each reason, as in {EXAMPLE}.")
    for reason, sentence in sentences.items():
        if reason not in DEFAULT_ADVICE:
            raise unknown_name_error("reason in the advice", str(reason), DEFAULT_ADVICE)
        if not (isinstance(sentence, str) and sentence.strip()):
            raise UserError(f"The advice for {reason} must be a sentence, not {sentence!r}.")
    return {reason: sentence.strip() for reason, sentence in sentences.items()}


def notes_on_missing(sentences: Mapping[str, str], reasons: Iterable[str]) -> list[str]:
    """Returns a warning if a user's own sentences leave out any of these reasons."""
    missing = [reason for reason in reasons if reason not in sentences]
    if not missing:
        return []
    return [
        f"Your advice has no sentence for these reasons, which stay in English: "
        f"{', '.join(missing)}."
    ]


def _read_file(path: Path) -> object:
    """Returns the content of a JSON file, in any of Unicode's encodings."""

    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        for reason, count in Counter(reason for reason, _ in pairs).items():
            if count > 1:
                raise UserError(f"{path} has {count} sentences for {reason}. Keep one.")
        return dict(pairs)

    try:
        return json.loads(path.expanduser().read_bytes(), object_pairs_hook=without_repeats)
    except OSError as error:
        raise UserError(f"Cannot read the advice in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not in UTF-8. Save it again in that encoding.") from error
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path} is not JSON (line {error.lineno}: {error.msg}). It should look like {EXAMPLE}."
        ) from error
