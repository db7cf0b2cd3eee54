"""Centres and widths of the Gaussians of `rbf` candidates."""

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.families import Family

# Approximate centres suffice, since the weights are fitted afterwards.
_SAMPLE_ROW_COUNT = 512
_ITERATION_COUNT = 8
_BATCH_SIZE = 256
_MIN_WIDTH = 0.05  # Centres can coincide on columns with few distinct values.


def fit_centres(
    family: Family, x: Tensor, reads: Tensor, rng: np.random.Generator
) -> Tensor | None:
    """Return centres and inverse widths in the layout of `Block.fixed`, or None unless `rbf`."""
    if family.name != "rbf":
        return None
    row_indices = torch.as_tensor(
        np.resize(rng.permutation(x.shape[1]), _SAMPLE_ROW_COUNT), device=x.device
    )
    return torch.cat(
        [
            _run_k_means(x[:, row_indices][batch_reads].mT, family.centers)
            for batch_reads in reads.split(_BATCH_SIZE)
        ]
    )


def _run_k_means(points: Tensor, cluster_count: int) -> Tensor:
    """Cluster `points`, (candidates, rows, dim), whose rows must be in random order."""
    centroids = points[:, :cluster_count]
    for _ in range(_ITERATION_COUNT):
        nearest = torch.cdist(points, centroids).argmin(2, keepdim=True)
        membership = points.new_zeros(*points.shape[:2], cluster_count).scatter_(2, nearest, 1.0).mT
        cluster_sizes = membership.sum(2, keepdim=True)
        centroids = torch.where(cluster_sizes > 0, membership @ points / cluster_sizes, centroids)
    distances = (centroids[:, :, None] - centroids[:, None]).norm(dim=3).sort(dim=2).values
    width = distances[..., 1:3].mean(2, keepdim=True).clamp(min=_MIN_WIDTH)
    return torch.cat([centroids, 1 / width], dim=2).flatten(1)
