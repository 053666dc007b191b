"""Network architectures, one family to a module.

Layers are named as in the published weight files, so that those files load as they are. That is why
some attributes have odd names, and why they must not be renamed.

Most modules define a ``Backbone``, which turns a face crop into an embedding; ``iresnet`` is a
typical one to read first. ``retinaface`` is a face detector, and ``unet`` holds image denoisers.
"""
