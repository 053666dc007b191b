# @package recognizer.onnx
about: Your own ONNX file
_target_: fiqa_lab.recognizers.onnx_file.OnnxRecognizer
native: mtcnn
weights: null
source: {}
size: null  # read from the graph
# Unless mean and std are stated, these three are found by a trial on sample faces.
order: null  # rgb or bgr
mean: null  # on the 0..255 scale, one number or three
std: null
output: null  # the embedding's name, if the graph gives several vectors
