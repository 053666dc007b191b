# tiny is a small recogniser that learns to imitate the one that recognizer= names.
# The preset 'laptop', the default, made the bundled model. There is no paper: 'paper' is for more data.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
name: tiny
about: A small recogniser that imitates a larger one
_target_: fiqa_lab.models.tiny.Tiny
presets:
  laptop: &laptop
    views: 4
    jitter: 0.35  # How far each crop is moved at random. At 1, it shifts by about 5% of its side.
    relations: 10  # The weight of matching the similarities of pairs of faces.
    backbone:
      backbone: {name: small, size: 112, width: 512}
      preprocess: {size: 112, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
    imagenet: lamb_in1k  # The tag of timm's ImageNet weights. With null, the weights start random.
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
  paper:
    <<: *laptop
    views: 1
    batch_size: 512
    epochs: 30
    epoch_size: null
