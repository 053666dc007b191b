"""Reads photographs and videos.

Start with ``sources``, which accepts images in every form that users pass. ``folders`` lists a
folder tree, ``images`` decodes one image, ``photo`` puts off decoding a large one, and ``video``
reads frames. ``arrays`` brings a user's array into RGB.

For a video file, ``containers`` recognises and opens it, ``decoding`` decodes its pictures,
``clock`` gives them times, ``thinning`` chooses those to score, ``display`` makes their pixels,
``endings`` notices a cut, and ``joined`` splits recordings that were appended to each other.
``shelf`` holds frames that may yet be wanted.
"""
