# @package recognizer.onnx
about: Your own ONNX file; state its preprocessing unless it is insightface's
_target_: fiqa_lab.recognizers.onnx_file.OnnxRecognizer
native: mtcnn
weights: null
source: {}
size: null  # read from the graph
order: rgb
mean: null  # on the 0..255 scale, one number or three; by default 127.5
std: null
