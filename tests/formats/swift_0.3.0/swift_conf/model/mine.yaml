name: mine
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
    backbone: {_target_: sample_plugins.Body}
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
