name: swift
about: Swift, a small quality model that tolerates misalignment
_target_: fiqa_lab.models.swift.Swift
labeller: fiqa_lab.models.swift.SwiftLabeller
presets:
  laptop: &laptop  # the recipe of the bundled model
    start: null  # the bundled model starts from the bundled tiny.ckpt
    views: 4
    ridge: 3.0
    blend: {sdd: 1.0, norm: 0.5, mirror: 0.2}
    clean_share: 0.5
    consistency: 1.0
    backbone:
      backbone: {name: small, size: 112, width: 128, embedding: 32}
      preprocess: {size: 112, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
    imagenet: lamb_in1k  # null starts from random weights
    tune: null
    half: true
    head: {name: linear}
    loss: smooth_l1
    standardise: false
    select: loss
    optimizer: {name: adamw, weight_decay: 0.05}
    lr: 4.0e-4
    head_lr: 2.0e-3
    clip: 5
    batch_size: 32
    epochs: 6
    epoch_size: 12000
    milestones: null
  paper:  # there is no paper; this is the same for larger data
    <<: *laptop
    batch_size: 256
    epochs: 20
    epoch_size: null
