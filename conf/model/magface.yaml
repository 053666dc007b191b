name: magface
about: MagFace, classification with a magnitude-aware margin
_target_: fiqa_lab.models.magface.MagFace
presets:
  paper: &paper
    bounds: [10, 110]
    margins: [0.45, 0.8]
    weight: 35
    least_images: 1
    train_centres: true
    backbone:
      backbone: {name: iresnet, depth: 100, eps: 2.0e-5}
      preprocess: {size: 112, order: bgr, mean: 0.0, std: 255.0}
    head: {name: norm}
    dropout: 0.4
    tune: null
    freeze_norm: false
    mirror: true
    degrade: 0.0
    optimizer: {name: sgd, momentum: 0.9, weight_decay: 5.0e-4}
    lr: 0.1
    head_lr: 0.1
    clip: null
    batch_size: 512
    epochs: 25
    epoch_size: null
    milestones: [10, 18, 22]
    gamma: 0.1
  laptop:
    <<: *paper
    optimizer: {name: adamw, weight_decay: 0.01}
    milestones: null  # a cosine schedule
    freeze_norm: true
    batch_size: 32
    backbone: recognizer
    least_images: 2
    train_centres: false
    dropout: 0.0
    tune: 18
    degrade: 0.3
    lr: 3.0e-5
    epochs: 2
