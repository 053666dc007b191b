# @package scorer.spread
about: The spread of the pixel values
_target_: sample_plugins.Spread
aligner: null
kind: rising
table: factor.txt
