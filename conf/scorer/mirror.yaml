# @package scorer.mirror
about: Cosine between the embeddings of a face and of its mirror image
kind: utility
range: up to 1
_target_: fiqa_lab.scorers.mirror.Mirror
recognizer: null  # By default, it reads the recogniser that the run uses.
aligner: null
