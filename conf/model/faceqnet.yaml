# FaceQnet learns to predict each face's similarity to the best image of its person.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
defaults:
  - override /scorer@_global_.scorer: [norm]  # This is the teacher, unless scorer= names another.

name: faceqnet
about: FaceQnet, a regressor on the similarity to each person's best image
_target_: fiqa_lab.models.regressor.Regressor
labeller: fiqa_lab.models.faceqnet.faceqnet_labels
presets:
  paper: &paper  # A new head learns on a frozen recogniser. The optimiser's settings are ours.
    references: null  # A table that names each person's best image. With null, scorer= picks it.
    views: 0
    backbone: recognizer
    head: {name: mlp}
    tune: 0
    freeze_norm: true
    loss: l2
    standardise: true  # Whether the head starts at the labels' mean and scale.
    balanced: false
    mirror: true
    optimizer: {name: adam}
    lr: 0.0
    head_lr: 1.0e-3
    clip: null
    batch_size: 128
    epochs: 20
    epoch_size: null
    milestones: null
  laptop:
    <<: *paper
    views: 1
    head: {name: map, dropout: 0.5}
    tune: 45  # This many of the backbone's last tensors learn. It covers EdgeFace's last stage.
    lr: 3.0e-4
    head_lr: null
    head_lr_sum: 0.6
    batch_size: 32
    epochs: 2
    epoch_size: 4000
