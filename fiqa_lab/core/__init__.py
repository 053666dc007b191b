"""Everything that turns a photograph into a quality score and a decision to accept or reject it.

Start with ``assessor``, which runs the steps in order: ``media`` reads the image, ``detection``
finds the face, ``aligner`` crops it, a scorer rates the crop, and ``calibration`` decides. The
result is an ``assessment``. ``provenance`` records which settings and files made a result.
``blue_faces`` warns of arrays whose colour channels are in the wrong order.

This package needs no PyTorch: only NumPy, onnxruntime, OpenCV and Pillow. Videos also need PyAV,
and HEIC photographs pillow-heif.
"""
