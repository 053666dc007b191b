# LightQNet is a small network that learns from pairs of one person's faces, and from a teacher.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
defaults:
  - override /scorer@_global_.scorer: [norm]  # This is the teacher, unless scorer= names another.

name: lightqnet
about: LightQNet, a small network with a pairwise loss near the threshold, and distillation
_target_: fiqa_lab.models.lightqnet.LightQNet
labeller: fiqa_lab.models.lightqnet.teacher_ranks
presets:
  paper: &paper  # This follows a description. The network and the optimiser's settings are ours.
    views: 4
    threshold_fnmr: 0.2  # The match threshold is set to reject this share of same-person pairs.
    width: 0.1  # Pairs whose similarity is within about this of the threshold weigh most.
    distillation: 1.0  # The weight of imitating the teacher (scorer=) in the loss.
    backbone:
      backbone: {name: small, size: 96, width: 128, embedding: 32}
      preprocess: {size: 96, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
    imagenet: lamb_in1k  # The tag of timm's ImageNet weights. With null, the weights start random.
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
