# @package scorer.swift
about: Swift, our small bundled model, which tolerates misalignment
kind: utility
range: about -8 to 3
licence: See checkpoints/swift.md
_target_: fiqa_lab.scorers.learned.Learned
model: swift
native: mtcnn
aligner: null
weights: null
source: {files: [swift.ckpt], bundled: true, train: swift}
