# SDD-FIQA learns how much more a face resembles its own person than it resembles other people.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
name: sdd
about: SDD-FIQA, a regressor on Wasserstein pseudo-labels
_target_: fiqa_lab.models.regressor.Regressor
labeller: fiqa_lab.models.sdd.SddLabeller
presets:
  paper: &paper
    samples: 24  # Each image is compared with up to this many of its person, and as many of other people.
    repeats: 12  # Each label is the mean of this many such draws.
    backbone: recognizer
    head: {name: map, dropout: 0.5}
    tune: null
    freeze_norm: false
    loss: smooth_l1
    standardise: false  # Whether the head starts at the labels' mean and scale.
    balanced: false
    mirror: true
    optimizer: {name: adam, betas: [0.9, 0.99], eps: 1.0e-6, weight_decay: 5.0e-4}
    lr: 1.0e-4
    head_lr: 1.0e-4
    clip: null
    batch_size: 512  # The authors do not give the batch size of their released model.
    epochs: 20
    epoch_size: null
    milestones: [5, 10]
    gamma: 0.1
  laptop:
    <<: *paper
    optimizer: {name: adamw, weight_decay: 0.01}
    milestones: null  # Without milestones, the learning rates follow a cosine.
    freeze_norm: true
    batch_size: 32
    tune: 45  # This many of the backbone's last tensors learn. It covers EdgeFace's last stage.
    standardise: true
    lr: 3.0e-4
    head_lr: null
    head_lr_sum: 0.6
    epochs: 3
