# @package recognizer.arcface_r100
about: ArcFace iresnet100 (MS1MV3), or any arcface_torch backbone
licence: Non-commercial research only
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: retinaface
weights: null
source:
  files: [ms1mv3_arcface_r100_fp16/backbone.pth, backbone.pth]
  page: https://1drv.ms/u/s!AswpsDO2toNKq0lWY69vN58GR6mw?e=p9Ov5d
layouts:
  - backbone: {name: iresnet}
    preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
