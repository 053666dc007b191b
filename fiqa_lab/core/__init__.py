"""From a photograph to a decision, with NumPy, onnxruntime, OpenCV and Pillow alone."""
