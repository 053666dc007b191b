# PFE learns how uncertain a frozen recogniser's embedding of each face is.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
name: pfe
about: PFE, an uncertainty head on a frozen recogniser
_target_: fiqa_lab.models.pfe.Pfe
presets:
  paper: &paper  # This follows a description. The optimiser's settings are ours.
    views: 0
    backbone: recognizer
    head: {name: uncertainty}
    tune: 0
    freeze_norm: true
    mirror: false
    optimizer: {name: sgd, momentum: 0.9, weight_decay: 5.0e-4}
    lr: 1.0e-3
    clip: 5
    batch_size: 128
    epochs: 12
    epoch_size: 128000
    milestones: [8]
    gamma: 0.1
  laptop:
    <<: *paper
    optimizer: {name: adamw, weight_decay: 0.01}
    milestones: null  # Without milestones, the learning rates follow a cosine.
    freeze_norm: true
    views: 1
    head: {name: uncertainty, dropout: 0.3}
    batch_size: 16
    epochs: 2
    epoch_size: 2000
    lr: 5.0e-4
    validation_size: 400
