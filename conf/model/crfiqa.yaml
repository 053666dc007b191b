# CR-FIQA learns to predict how much nearer a face is to its own person than to anyone else.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
name: crfiqa
about: CR-FIQA, ArcFace classification with a certainty-ratio head
_target_: fiqa_lab.models.crfiqa.CrFiqa
presets:
  paper: &paper  # This is the authors' large variant, CR-FIQA(L).
    margin: 0.5  # ArcFace's margin, in radians.
    weight: 10  # The weight of the quality's error in the loss.
    shifted: true  # Adds 1 to the ratio's denominator, as in the paper. The authors' code does not.
    running_label: false  # With true, the label is each image's mean so far, which is CARPM-FIQA.
    least_images: 1  # People with fewer images than this are left out.
    train_centres: true  # Whether each person's centre vector learns.
    backbone:
      backbone: {name: iresnet, depth: 100}
      preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
    head: {name: linear}
    dropout: 0.4  # The probability of dropout on the feature map.
    tune: null
    freeze_norm: false
    mirror: true
    degrade: 0.0
    optimizer: {name: sgd, momentum: 0.9, weight_decay: 5.0e-4}
    lr: 0.1
    head_lr: 0.1
    clip: 5
    batch_size: 512
    epochs: 18
    epoch_size: null
    milestones: [7, 13]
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
    weight: 5000  # The recogniser already tells people apart, and only the head has much to learn.
    head: {name: map, dropout: 0.5}  # A short run cannot reshape the embedding for a linear head.
    output: [0.1, 0.5]
    dropout: 0.0
    tune: 47  # This many of the backbone's last tensors learn. It covers EdgeFace's last stage.
    degrade: 0.1
    lr: 6.0e-4
    head_lr: null
    head_lr_sum: 1.2
    epochs: 3
