name: swift
about: Swift, a small quality model that tolerates misalignment and gives reasons
_target_: fiqa_lab.models.swift.Swift
labeller: fiqa_lab.models.swift_labels.SwiftLabeller
presets:
  laptop: &laptop  # the recipe of the bundled model
    start: null
    views: 6
    ridge: 1.0
    own_share: 0.25
    first_weight: 10.0
    clean_share: 0.7
    focus: 2.0
    reasons: 0.15
    imitation: 2.0
    backbone:
      backbone: {name: small, body: large, size: 112, width: 192, embedding: 128}
      preprocess: {size: 112, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
    imagenet: ra_in1k  # null starts from random weights
    tune: 107  # all but the first two stages, which would double the time
    half: true
    head: {name: reasons}
    loss: smooth_l1
    standardise: false
    select: loss
    optimizer: {name: adamw, weight_decay: 0.05}
    lr: 8.0e-4
    head_lr: 1.0e-3
    clip: 5
    batch_size: 32
    epochs: 6
    epoch_size: 10000
    milestones: null
  paper:  # there is no paper; this is the same for larger data
    <<: *laptop
    tune: null
    batch_size: 256
    epochs: 20
    epoch_size: null
