# @package scorer.swift
about: Swift, our small bundled model, which tolerates misalignment and gives reasons
kind: utility
range: about -9 to 2
licence: See checkpoints/swift.md
_target_: fiqa_lab.scorers.learned.Learned
model: swift
native: mtcnn
aligner: null
weights: null
source: {files: [swift.ckpt], bundled: true, train: swift}
