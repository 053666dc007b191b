# @package scorer.niqe
about: NIQE, the distance of scene statistics from pristine ones, negated
kind: perceptual
range: below 0
licence: University of Texas notice
_target_: fiqa_lab.scorers.niqe.Niqe
aligner: null
size: 112
# By default, the published parameters are used. To fit your own, name a folder of undamaged images.
weights: null
source:
  files: [modelparameters.mat]
  url: https://github.com/utlive/niqe/raw/main/modelparameters.mat
  sha256: fa2aa4d12dd9595c3fb6bf8b4e1a15c79d5d1469238d0901c88dead195be578d
