"""Finds faces in photographs, and follows them through a video.

Start with ``face`` (how a detection is stored) and ``detector`` (what every detector offers).
``search`` runs a detector on several resized and rotated copies of a photograph, with the help of
``inputs``, ``candidates``, ``checks`` and ``shortcuts``. ``poor_light`` adds the dark faces, with
the help of ``shadows`` and ``flare``. ``tracks`` links faces from frame to frame. ``given`` checks
a detection that the user made elsewhere. The other modules turn the raw outputs of the five
detectors' networks into faces.

Nothing here needs PyTorch. The networks are handed in, by ``fiqa_lab.detectors`` or from an
exported zip file.
"""
