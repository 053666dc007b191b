# @package recognizer.onnx
about: Your own ONNX file
_target_: fiqa_lab.recognizers.onnx_file.OnnxRecognizer
native: mtcnn
weights: null  # Give the path of your ONNX file here.
source: {}
size: null  # The input's side in pixels. It is needed only if the file leaves it free.
# The network gets (pixels - mean) / std. Unless both mean and std are given, whatever is missing of
# the next three settings is found by a trial on sample faces.
order: null  # The channel order is rgb or bgr.
mean: null  # Give one number or three, on the 0..255 scale.
std: null  # Give one number or three.
output: null  # If the file has several vectors as outputs, this names the embedding.
