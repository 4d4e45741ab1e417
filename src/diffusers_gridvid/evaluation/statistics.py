"""Statistics over many videos, accumulated one at a time in float64."""

import torch


class Moments:
    """The mean and covariance of rows that arrive in batches."""

    def __init__(self) -> None:
        self.count = 0
        self._sum = self._products = torch.zeros((), dtype=torch.float64)

    def add(self, rows: torch.Tensor) -> None:
        rows = rows.double()
        self.count += len(rows)
        self._sum = self._sum + rows.sum(0)
        self._products = self._products + rows.T @ rows

    @property
    def mean(self) -> torch.Tensor:
        return self._sum / self.count

    @property
    def covariance(self) -> torch.Tensor:
        return (self._products - self.count * torch.outer(self.mean, self.mean)) / (self.count - 1)


def frechet_distance(one: Moments, other: Moments) -> float:
    """Between the Gaussians that fit two sets of features (Heusel et al., 2017).

    The trace of the product's square root is a sum of singular values of the roots' product. Unlike a general matrix
    square root, that stays real and stable when there are fewer samples than dimensions.
    """

    def root(matrix: torch.Tensor) -> torch.Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        return vectors * values.clamp(min=0).sqrt() @ vectors.T

    overlap = torch.linalg.svdvals(root(one.covariance) @ root(other.covariance)).sum()
    return ((one.mean - other.mean).square().sum() + (one.covariance + other.covariance).trace() - 2 * overlap).item()


class InceptionScore:
    """exp(E[KL(p(y|x) || p(y))]) (Salimans et al., 2016), over one split."""

    def __init__(self) -> None:
        self.count, self._classes, self._entropy = 0, torch.zeros((), dtype=torch.float64), 0.0

    def add(self, logits: torch.Tensor) -> None:
        chances = logits.double().softmax(dim=1)
        self.count, self._classes = self.count + len(chances), self._classes + chances.sum(0)
        self._entropy += torch.special.entr(chances).sum().item()

    @property
    def value(self) -> float:
        return (torch.special.entr(self._classes / self.count).sum() - self._entropy / self.count).exp().item()
