# @package recognizer.edgeface
about: EdgeFace-XS, small and good on profiles; its norm says nothing of quality
licence: Take it as CC BY-NC-SA 4.0; the notice that comes with it does not say what it learnt from
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: retinaface
weights: null
source:
  files: [edgeface_xs_q.pt]
  url: https://gitlab.idiap.ch/bob/bob.paper.tbiom2023_edgeface/-/raw/master/checkpoints/edgeface_xs_q.pt
  sha256: a31314377876ab9fa2a75e5638bc528efe79fd17d5c9c0a228fb7f846d7581a6
layouts:
  - backbone: {name: edgeface}
    preprocess: {size: 112, order: rgb, mean: 127.5, std: 127.5}
