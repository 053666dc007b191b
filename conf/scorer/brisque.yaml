# @package scorer.brisque
about: BRISQUE, scene statistics regressed on opinion scores, negated
kind: perceptual
range: about -100 to 0
licence: University of Texas notice
_target_: fiqa_lab.scorers.brisque.Brisque
aligner: null
size: 112
weights: null
source:
  files: [brisque_svm_weights.pt]
  url: https://github.com/photosynthesis-team/piq/releases/download/v0.4.0/brisque_svm_weights.pt
  sha256: e5b048ef5325bae6c57965cf077fadfa5834fcefb02e13611b4ea2d36cf3c52c
