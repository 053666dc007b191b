"""What each fault costs each training face, from the labels of any labeller."""

import numpy as np
from scipy.optimize import nnls

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.data.faults.training_faults import FAULTS
from fiqa_lab.models.examples import Examples


def turn_and_nod(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each head is turned, in radians, and where its nose lies between eyes and mouth."""
    points = faces[:, 5:].astype(float).view(complex)
    eyes = points[:, :2].mean(1)
    with np.errstate(all="ignore"):  # a ready crop has no landmarks
        down = points[:, 3:].mean(1) - eyes
        nose, width = (points[:, 2] - eyes) / down, abs((points[:, 1] - points[:, 0]) / down)
    # Towards a profile the nose stops moving, but the eyes still close up.
    return np.arctan2(2 * abs(nose.imag), width), nose.real


def pose_costs(faces: np.ndarray, labels: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """A rising function of the pose, fitted to the labels. It is 0 for the more frontal half."""
    turn, nod = turn_and_nod(faces)
    if not (fitted := fitted & np.isfinite(turn)).any():
        return np.zeros(len(faces))
    nod = abs(nod - np.median(nod[fitted]))
    ramps = [(turn - start).clip(0, 0.2) for start in np.arange(0.3, 1.3, 0.2)]
    ramps += [(nod - start).clip(0, 0.1) for start in (0.1, 0.2)]
    basis = np.nan_to_num(np.transpose(ramps))
    centred = basis[fitted] - basis[fitted].mean(0), labels[fitted].mean() - labels[fitted]
    return basis @ nnls(*centred)[0]


def fault_costs(strengths: np.ndarray, drops: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Shares each view's drop among its faults, by what each costs alone at its strength."""
    alone, usual = fitted & (np.count_nonzero(strengths, axis=1) == 1), np.zeros(strengths.shape)
    for kind, strength in enumerate(strengths.T):
        powers = np.transpose([strength**power for power in (0.5, 1, 2, 4)])
        if (rows := alone & (strength > 0)).any():
            usual[:, kind] = powers @ nnls(powers[rows], drops[rows])[0]
    usual += 1e-6 * strengths
    return drops.clip(0)[:, None] * usual / usual.sum(1, keepdims=True).clip(1e-12)


def costs_of(examples: Examples, labels: np.ndarray) -> np.ndarray:
    """[rows, ``REASONS``], in the labels' unit."""
    clean, source = examples.clean, examples.source
    fitted = ~examples.held_out & np.isfinite(labels + labels[source])
    faults = fault_costs(examples.faults, np.nan_to_num(labels[source] - labels), fitted)
    pose = pose_costs(examples.crops.faces[clean], labels[clean], fitted[clean])
    costs = dict(zip(FAULTS, faults.T, strict=True)) | {"pose": pose[source]}
    return np.transpose([costs[name] for name in REASONS])
