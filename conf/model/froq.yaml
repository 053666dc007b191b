# FROQ changes no weights: it chooses the recogniser's layers whose output norms follow quality.
# The preset 'paper' follows the published recipe. 'laptop', the default, is a short run for a CPU.
# Change a setting with model.KEY=VALUE. It takes none of the settings that other models share.
name: froq
about: FROQ, a choice of the recogniser's layers whose norms track quality
_target_: fiqa_lab.models.froq.Froq
labeller: fiqa_lab.models.froq.robustness
presets:
  paper: &paper
    label_images: null  # How many images get a label (null is all). Each costs 75 passes of the recogniser.
    candidates: 10  # How many of the best single layers may be combined.
  laptop:
    <<: *paper
    label_images: 500
