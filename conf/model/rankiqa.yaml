# RankIQA learns to rank simulated distortions, and can then be fine-tuned on people's opinions.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. Those that all models share are listed in docs/training.md.
name: rankiqa
about: RankIQA, ranking synthetic distortions, or fine-tuning on opinion scores
presets:
  paper: &paper
    _target_: fiqa_lab.models.rankiqa.Ranking
    opinions: null  # A table with the columns image and score. Naming one switches to fine_tuning.
    start: null  # The checkpoint of the ranking stage that is to be fine-tuned.
    levels:  # These are the paper's, but blur and JPEG 2000 are milder, to suit small faces.
      blur: [0.5, 0.8, 1.3, 2.0, 3.3]  # Standard deviations, in pixels.
      noise: [8, 19, 38, 76, 255]  # Standard deviations, in grey levels.
      jpeg: [43, 12, 7, 4, 1]  # Quality settings.
      jpeg2000: [1.84, 0.64, 0.28, 0.16, 0.08]  # Bits per pixel.
    margin: 10  # How far a milder image's score should lie above a harsher one's.
    backbone:  # This is torchvision's VGG-16, trained on ImageNet.
      backbone: {name: vgg16}
      preprocess: {size: 224, order: rgb, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
      source: {files: [vgg16-397923af.pth], url: "https://download.pytorch.org/models/vgg16-397923af.pth"}
      keys:  # Each pair renames a prefix of the file's keys to ours. With null, those keys are dropped.
        - [features.0., backbone.conv1_1.]
        - [features.2., backbone.conv1_2.]
        - [features.5., backbone.conv2_1.]
        - [features.7., backbone.conv2_2.]
        - [features.10., backbone.conv3_1.]
        - [features.12., backbone.conv3_2.]
        - [features.14., backbone.conv3_3.]
        - [features.17., backbone.conv4_1.]
        - [features.19., backbone.conv4_2.]
        - [features.21., backbone.conv4_3.]
        - [features.24., backbone.conv5_1.]
        - [features.26., backbone.conv5_2.]
        - [features.28., backbone.conv5_3.]
        - [classifier.0., backbone.fc6.]
        - [classifier.3., backbone.fc7.]
        - [classifier.6., null]
    head: {name: linear}
    tune: null
    freeze_norm: false
    mirror: false
    optimizer: {name: sgd, momentum: 0.9, weight_decay: 5.0e-4}
    lr: 1.0e-5
    head_lr: 1.0e-4
    clip: null
    batch_size: 2  # Each of these images is shown in 4 distortions at 6 levels.
    epochs: 50
    epoch_size: 2000
    validation_size: 200
    select: loss  # The loss picks the best epoch, as this model does not aim to help recognition.
    milestones: [10, 20, 30, 40]
    gamma: 0.1
    fine_tuning: &fine_tuning  # These settings replace the others once opinions is set.
      {_target_: fiqa_lab.models.regressor.Regressor, labeller: fiqa_lab.models.rankiqa.opinion_labels,
       levels: null, margin: null, loss: l2, standardise: true, lr: 1.0e-6, head_lr: 1.0e-5, batch_size: 30, epochs: 20,
       epoch_size: 30000, validation_size: null, milestones: [5, 10, 15], gamma: 0.5}
  laptop:
    <<: *paper
    backbone: recognizer
    head: {name: map, dropout: 0.0}
    output: [10.0, 0.0]
    tune: 45  # This many of the backbone's last tensors learn. It covers EdgeFace's last stage.
    freeze_norm: true
    optimizer: {name: adamw, weight_decay: 0.01}
    lr: 3.0e-4
    head_lr: 3.0e-4
    epochs: 2
    epoch_size: 80
    validation_size: 20
    milestones: null
    fine_tuning:
      {<<: *fine_tuning, lr: 1.0e-4, head_lr: 5.0e-5, batch_size: 32, epochs: 3,
       epoch_size: null, milestones: null}
