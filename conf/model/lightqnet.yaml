defaults:
  - override /scorer@_global_.scorer: [norm]

name: lightqnet
about: LightQNet, a small network with a pairwise loss near the threshold, and distillation
_target_: fiqa_lab.models.lightqnet.LightQNet
labeller: fiqa_lab.models.lightqnet.teacher_ranks
presets:
  paper: &paper  # from a description; the network and the optimiser's settings are ours
    views: 4
    threshold_fnmr: 0.2  # the decision threshold, as a quantile of the mated similarities
    width: 0.1
    distillation: 1.0
    backbone:
      backbone: {name: small, size: 96, width: 128, embedding: 32}
      preprocess: {size: 96, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
    imagenet: lamb_in1k  # null starts from random weights
    tune: null
    half: true
    head: {name: linear}
    output: [0.3, 0.5]
    mirror: true
    optimizer: {name: adamw, weight_decay: 0.01}
    lr: 6.0e-4
    clip: 5
    batch_size: 128
    epochs: 20
    epoch_size: 256000
    milestones: null
  laptop:
    <<: *paper
    views: 1
    batch_size: 32
    epochs: 3
    epoch_size: 4000
