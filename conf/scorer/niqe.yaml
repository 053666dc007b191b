# @package scorer.niqe
about: NIQE, the distance of scene statistics from pristine ones, negated
kind: perceptual
range: below 0
licence: University of Texas notice
_target_: fiqa_lab.scorers.niqe.Niqe
aligner: null
size: 112
weights: null  # the published parameters, or a folder of pristine images to fit
source:
  files: [modelparameters.mat]
  url: https://github.com/utlive/niqe/raw/master/modelparameters.mat
