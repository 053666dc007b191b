"""Face recognisers: networks that turn a face crop into an embedding, with their preprocessing.

An embedding is a vector, and two faces are compared by the cosine between their embeddings.

Start with ``recognizer``, which defines ``Recognizer`` and loads PyTorch weights. ``onnx_file``
loads an ONNX file instead, and the other modules help it to find out how that file is to be used.
``pack`` takes that file from one of the library insightface's model packs.
"""
