# LightQNet is a small network that learns from pairs of one person's faces, and from a teacher.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
defaults:
  # The teacher is a head on the recogniser, unless scorer= names a quality method.
  - override /scorer@_global_.scorer: []

name: lightqnet
about: LightQNet, a small network with a pairwise loss near the threshold, and distillation
_target_: fiqa_lab.models.lightqnet.LightQNet
labeller: fiqa_lab.models.lightqnet.teacher_ranks
presets:
  paper: &paper  # SGD's momentum and weight decay are our choice.
    default_teacher: "[]"  # No scorer teaches, unless it is named or given a setting.
    images_per_person: 16
    batch_size: 8  # This counts people, as do epoch_size and validation_size.
    # The authors' threshold is 0.4 and their width 0.0625, which suit only their own recogniser.
    threshold: null  # The cosine above which a pair matches. With null, threshold_fnmr sets it.
    threshold_fnmr: 0.1  # The threshold is set to reject this share of same-person pairs.
    width: null  # How gradually a label rises around the threshold. With null, it follows that.
    distillation: 10.0  # The weight of imitating the teacher in the loss.
    views: 0
    backbone:
      backbone: {name: lightqnet, size: 96}
      preprocess: {size: 112, order: rgb, mean: 128.0, std: 128.0}
    imagenet: null
    tune: null
    head: {name: probability}
    mirror: true
    optimizer: {name: sgd, momentum: 0.9, weight_decay: 5.0e-4}
    lr: 0.01
    clip: null
    epochs: 64
    epoch_size: 8000  # This makes 1,000 steps of the optimiser.
    validation_size: 256
    milestones: [32, 48]
    gamma: 0.1
  laptop:
    <<: *paper
    images_per_person: 4
    threshold_fnmr: 0.2
    backbone:
      backbone: {name: small, size: 96, width: 128, embedding: 32}
      preprocess: {size: 96, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
    imagenet: lamb_in1k  # The tag of timm's ImageNet weights. With null, the weights start random.
    half: true
    optimizer: {name: adamw, weight_decay: 0.01}
    lr: 1.0e-3
    clip: 5
    tune: 110  # These last tensors learn. The first two stages do not, which saves much time.
    epochs: 1
    epoch_size: 8000
    validation_size: 64
    milestones: null  # Without milestones, the learning rates follow a cosine.
