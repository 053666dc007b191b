"""The neural networks that recognise and rate faces, and the means to run them quickly.

Start with the module ``network``. Its class ``Network`` runs up to three steps:

1. Preprocessing, which is in the module ``backbone``.
2. A backbone, which turns a face into a vector. Its base class is in ``backbone`` too, and the
   actual networks are in ``architectures``.
3. Optionally a head, which gives a quality score. The heads are in ``heads`` and ``layer_norms``.

``engine`` runs a trained network, and ``gradient`` gives its gradient with respect to the image.
The other modules edit ONNX graphs, so that those can be run or converted to PyTorch.

Nothing here reads a config, or loads a checkpoint.
"""
