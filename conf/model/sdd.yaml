name: sdd
about: SDD-FIQA, a regressor on Wasserstein pseudo-labels
_target_: fiqa_lab.models.regressor.Regressor
labeller: fiqa_lab.models.sdd.SddLabeller
presets:
  paper: &paper
    samples: 24
    repeats: 12
    backbone: recognizer
    head: {name: map, dropout: 0.5}
    tune: null
    freeze_norm: false
    loss: smooth_l1
    standardise: false
    balanced: false
    mirror: true
    optimizer: {name: adam, betas: [0.9, 0.99], eps: 1.0e-6, weight_decay: 5.0e-4}
    lr: 1.0e-4
    head_lr: 1.0e-4
    clip: null
    batch_size: 512  # the recipe of the released model does not say
    epochs: 20
    epoch_size: null
    milestones: [5, 10]
    gamma: 0.1
  laptop:
    <<: *paper
    optimizer: {name: adamw, weight_decay: 0.01}
    milestones: null  # a cosine schedule
    freeze_norm: true
    batch_size: 32
    tune: 45  # the whole of EdgeFace's last stage
    standardise: true
    lr: 3.0e-4
    head_lr: null
    head_lr_sum: 0.6
    epochs: 3
