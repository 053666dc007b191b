# @package scorer.swift_v1
about: The first Swift, for the scores and calibrations that were made with it
kind: utility
range: about -8 to 3
licence: Research only; learnt from LFW
_target_: fiqa_lab.scorers.learned.Learned
model: swift
native: mtcnn
aligner: null
weights: null
source: {files: [swift_v1.ckpt], bundled: true}
