"""Records of what made a result: the settings, files, code and data.

They decide whether a cached result, a finished study or a calibration still holds. Start with
``fingerprint``, the record of one part (a scorer, recogniser or aligner). ``run_record`` joins
those for a whole run, ``differences`` words what has changed, and ``hashes`` hashes files.
"""
