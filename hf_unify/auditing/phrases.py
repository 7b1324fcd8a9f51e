"""What a text's own tokens say of its label. Embeddings blur names and rare words, which often decide."""

import numpy as np
import torch
from scipy import sparse

_SMOOTHING = 0.3


class PhraseCounts:
    """Complement naive Bayes (Rennie et al. 2003). scikit-learn's has dense weights, and takes one label a row.

    `phrases` is (rows, phrases) and `marks` (rows, labels), both of 0 and 1.
    """

    def __init__(self, phrases: sparse.csr_array, marks: np.ndarray) -> None:
        counts = sparse.coo_array(phrases.T @ sparse.csr_array(marks, dtype=np.float32))
        totals = np.asarray(phrases.sum(0), dtype=float).ravel()
        # Each label's share of all phrases, which a phrase that says nothing has too.
        shares = counts.sum(0) / (totals.sum() + _SMOOTHING * np.count_nonzero(totals) + 1)
        self.usual = -np.log1p(-shares)
        counts.data = -np.log1p(-counts.data / (totals[counts.row] + _SMOOTHING))
        self.weights, self.is_known = counts.tocsr(), (totals > 0).astype(np.float32)

    def evidence(self, phrases: sparse.csr_array) -> torch.Tensor:
        """(rows, labels), higher for a likelier label."""
        found = (phrases @ self.weights).toarray() - np.outer(phrases @ self.is_known, self.usual)
        return torch.from_numpy(found).float()
