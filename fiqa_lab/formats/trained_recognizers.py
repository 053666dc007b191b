"""Says which of the checkpoints that ``train`` writes can serve as a face recogniser.

A checkpoint records the name of the method that trained it, but not whether that method taught its
network to tell people apart. Most methods only teach it to rate the quality of faces.
"""

#: The trainable methods whose networks learn to recognise people, by the names in their
#: checkpoints.
RECOGNIZER_MODELS = ("crfiqa", "magface", "tiny")


def was_trained_to_recognize(model: str) -> bool:
    """Returns whether a checkpoint that records this method's name holds a face recogniser."""
    return model in RECOGNIZER_MODELS
