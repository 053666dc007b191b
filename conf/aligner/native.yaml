# @package aligner.native
about: Each network gets the crop that its weights were trained on
