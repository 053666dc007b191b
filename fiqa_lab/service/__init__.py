"""The HTTP service that the command ``serve`` runs: post an image, and get its assessment.

Start with ``app``, which has the routes. ``assessing`` takes a request through these modules:

- ``connections`` accepts it, and closes idle connections.
- ``uploads`` reads its body, and ``bodies`` finds the image in that.
- ``workers`` assesses the image in a thread, and ``memory`` keeps large images from adding up.
- ``self_test`` tells a broken model from an odd image.
- ``schema`` declares the answer, ``refusals`` sends any error, and ``metrics`` counts both.

``limits`` and ``origins`` hold the settings, and ``reference`` renders the page ``/docs``. The
files ``page*`` are a page that takes a photograph. The service needs no PyTorch.
"""
