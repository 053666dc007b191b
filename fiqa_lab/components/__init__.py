"""The quality components of ISO/IEC 29794-5: separate measures of a face's light, pose and framing.

They follow the formulas of OFIQ 1.0.3, the standard's open reference implementation, but on other
landmarks than OFIQ's, and so claim no conformance. Two further measures of exposure are our own.

Start with ``measure``, which computes them all for one face. ``geometry`` and ``light`` hold the
formulas, ``landmarks`` the points that those need, and ``mappings`` the scales from 0 to 100.
``meter`` puts them together for an assessor.
"""
