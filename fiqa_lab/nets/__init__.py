"""The neural networks that recognise and rate faces, and the means to run them quickly.

Start with ``network``. A ``Network`` is preprocessing, then a backbone that turns a face into a
vector, and optionally a head that gives a quality score. ``backbone`` defines the first two,
``architectures`` holds the backbones, and ``heads`` and ``layer_norms`` hold the heads.

``engine`` runs a trained network, and ``gradient`` gives its gradient with respect to the image.
The other modules edit ONNX graphs, so that those can be run or converted to PyTorch.

Nothing here reads a config, or loads a checkpoint.
"""
