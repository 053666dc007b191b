# @package scorer.swift
about: Swift, our small bundled model, which tolerates misalignment and gives reasons
kind: utility
range: about -9 to 2
licence: Research only; learnt from LFW, CFP and EdgeFace (take that as CC BY-NC-SA 4.0), among others
_target_: fiqa_lab.scorers.learned.Learned
model: swift
native: mtcnn
aligner: null
weights: null
source:
  files: [swift.ckpt]
  bundled: true
  train: swift
  learnt_from:
    - dataset lfw
    - dataset cfp
    - dataset fairface
    - recognizer edgeface
    - recognizer mobilefacenet
    - scorer lightqnet
    - aligner retinaface
    - starting weights mobilenetv3_large_100.ra_in1k
