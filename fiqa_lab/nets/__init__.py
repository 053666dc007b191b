"""The neural networks that recognise and rate faces, and the means to run them quickly.

Start with ``network``: a ``Network`` is preprocessing, a backbone and an optional quality head.
``backbone`` defines the first two, ``architectures`` holds the backbones, and ``heads`` and
``layer_norms`` hold the heads. ``engine`` runs a trained network, and ``gradient`` gives its
gradient at the image. The other modules rewrite ONNX graphs for those two.

Nothing here reads a weights file or a config.
"""
