# @package aligner.bundle
about: Every network gets the detector and the crop inside the zip file of scorer=bundle
