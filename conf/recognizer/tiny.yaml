# @package recognizer.tiny
about: A small distilled recogniser, for the demo and tests only
licence: Research only; learnt from LFW
_target_: fiqa_lab.recognizers.recognizer.FromWeights
native: mtcnn
weights: null
source: {files: [tiny.ckpt], bundled: true, train: tiny}
