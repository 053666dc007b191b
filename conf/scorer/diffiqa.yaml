# @package scorer.diffiqa
about: DifFIQA, the stability of the embedding under diffusion noise and restoration
kind: utility
range: up to 1
licence: MIT
_target_: fiqa_lab.scorers.diffiqa.DifFiqa
recognizer: null  # By default, it reads the recogniser that the run uses.
aligner: null
# The score is averaged over this many draws of noise. That is 10, unless this scorer labels the
# faces for `train`, in which case the setting `repeats` of the model in training applies.
repeats: ${oc.select:model.repeats,${oc.select:model.presets.${oc.select:preset,none}.repeats,10}}
step: 5  # The face gets the noise of this diffusion step, out of 1,000.
seed: ${seed}
weights: null
source:
  files: [diff_pretrain.pt]
  page: https://unilj-my.sharepoint.com/:u:/g/personal/zb4290_student_uni-lj_si/EbL6taR4MjxMhkxJEc59SJgBid5iG8J95CJmmt6CR1w5lA?e=feXRA0
  train: ddpm
