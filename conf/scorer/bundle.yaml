# @package scorer.bundle
about: The scorer inside a zip file from export, with that file's detector and crop
kind: utility
range: the bundled scorer's
licence: Those of the models in its bundle
_target_: fiqa_lab.scorers.bundle.ScorerFromBundle
aligner: null
path: null  # Give the path of the zip file here.
