# MagFace trains a recogniser so that the length (norm) of a face's embedding is its quality.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
name: magface
about: MagFace, classification with a magnitude-aware margin
_target_: fiqa_lab.models.magface.MagFace
presets:
  paper: &paper
    bounds: [10, 110]  # The lowest and the highest norm.
    margins: [0.45, 0.8]  # The margins at those two norms, in radians.
    weight: 35  # The weight of the term that rewards a large norm.
    least_images: 1  # People with fewer images than this are left out.
    train_centres: true  # Whether each person's centre vector learns.
    backbone:
      backbone: {name: iresnet, depth: 100, eps: 2.0e-5}
      preprocess: {size: 112, order: bgr, mean: 0.0, std: 255.0}
    head: {name: norm}
    dropout: 0.4  # The probability of dropout on the feature map.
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
    milestones: null  # Without milestones, the learning rates follow a cosine.
    freeze_norm: true
    batch_size: 32
    backbone: recognizer
    least_images: 2
    train_centres: false
    dropout: 0.0
    length_layer: true  # A new last layer learns to set the embedding's norm. This is our variant.
    tune: 0  # The recogniser's own layers stay as they are.
    margins: [0.1, 0.8]  # Few faces can afford the paper's lowest margin in a frozen recogniser.
    weight: 50
    degrade: 0.3
    lr: 3.0e-5
    head_lr: null
    head_lr_sum: 0.3
    epochs: 2
