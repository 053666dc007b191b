name: tiny
about: A small recogniser that imitates a larger one
_target_: fiqa_lab.models.tiny.Tiny
presets:
  laptop: &laptop  # the recipe of the bundled model
    views: 4
    jitter: 0.35
    relations: 10
    backbone:
      backbone: {name: small, size: 112, width: 512}
      preprocess: {size: 112, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
    imagenet: lamb_in1k  # null starts from random weights
    tune: null
    half: true
    head: null
    optimizer: {name: adamw, weight_decay: 0.05}
    lr: 3.0e-3
    clip: null
    batch_size: 64
    epochs: 10
    epoch_size: 24000
    milestones: null
  paper:  # there is no paper; this is the same for larger data
    <<: *laptop
    views: 1
    batch_size: 512
    epochs: 30
    epoch_size: null
