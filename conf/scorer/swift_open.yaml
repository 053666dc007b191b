# @package scorer.swift_open
about: Swift, learnt from FairFace's photographs alone, with MIT and Apache-2.0 teachers
kind: utility
range: about -9 to 2
licence: >-
  Learnt from FairFace's photographs alone, taught only by models whose files are under MIT or
  Apache-2.0. Those teachers, the detector that found its training faces and its starting weights
  were themselves trained on research-only data. This states facts, and is not legal advice
_target_: fiqa_lab.scorers.learned.Learned
model: swift
native: mtcnn
aligner: null
weights: null
source:
  files: [swift_open.ckpt]
  bundled: true
  learnt_from:
    - dataset fairface
    - scorer lightqnet
    - recognizer mobilefacenet
    - aligner retinaface
    - starting weights mobilenetv3_large_100.ra_in1k
