# @package recognizer.tiny
about: A small distilled recogniser, for the demo and tests only
licence: See checkpoints/tiny.md
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: mtcnn
weights: null
source: {files: [tiny.ckpt], bundled: true, train: tiny}
