"""Reads photographs and videos.

Start with ``sources``, which accepts images in every form that users pass. ``folders`` lists a
folder tree, ``images`` decodes one image, ``photo`` puts off decoding a large one, and ``video``
reads frames.
"""
