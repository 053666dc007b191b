# Swift, our own method, is a small network that also learns why a face is poor.
# The preset 'laptop', the default, made the bundled model. There is no paper: 'paper' is for more data.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
name: swift
about: Swift, a small quality model that tolerates misalignment and gives reasons
_target_: fiqa_lab.models.swift.Swift
labeller: fiqa_lab.models.swift_labels.SwiftLabeller
presets:
  laptop: &laptop
    start: null
    views: 6
    ridge: 1.0  # The strength of the ridge regression that smooths the labels.
    own_share: 0.25  # This share of each image's own, noisy measurement stays in its label.
    first_weight: 10.0  # The first recogniser counts this many times as much as each other one.
    teachers_share: 0.15  # How much any teachers (scorer=) count in the labels, beside the recognisers.
    ignore_skin_level: 1.0  # How much of the labels' trend with the darkness of the skin is taken out.
    other_skin: 0.6  # This share of the well-lit faces is drawn with another skin tone.
    other_exposure: 0.5  # This share of them is drawn with another exposure.
    other_background: 0.4  # This share of the frontal faces is drawn before a plain wall.
    clean_share: 0.7  # This share of the training faces is undegraded.
    focus: 1.5  # Very poor faces are drawn 1 + focus times as often as good ones.
    reasons: 0.4  # The weight of the loss on why a face is poor.
    clear_cost: 2.25  # The least cost of a fault that is plain to see.
    imitation: 2.0  # The weight of the loss on predicting the recognisers' embeddings.
    backbone:
      backbone: {name: small, body: deep, size: 112, width: 192, embedding: 128}
      preprocess: {size: 112, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
    imagenet: ra_in1k  # The tag of timm's ImageNet weights. With null, the weights start random.
    tune: 120  # These last tensors learn. The first two stages do not, which saves time.
    half: true
    head:
      name: reasons
      reasons: [blur, low_resolution, noise, compression, dark, bright, occlusion, pose, uneven_light, no_colour, colour_cast, filter]
    loss: smooth_l1
    standardise: false  # Whether the head starts at the labels' mean and scale.
    select: loss
    optimizer: {name: adamw, weight_decay: 0.05}
    lr: 2.5e-3
    head_lr: 2.5e-3
    clip: 5
    batch_size: 32
    epochs: 15
    epoch_size: 10000
    milestones: null
  paper:
    <<: *laptop
    tune: null
    batch_size: 256
    epochs: 20
    epoch_size: null
