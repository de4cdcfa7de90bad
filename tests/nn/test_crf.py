from itertools import pairwise, product

import torch

from rnnlab.nn.crf import CRF


def marginals(scores, transitions):
    """By listing every sequence of labels."""
    steps, labels = scores.shape
    paths = list(product(range(labels), repeat=steps))
    totals = [
        scores[range(steps), path].sum() + sum(transitions[pair] for pair in pairwise(path))
        for path in paths
    ]
    chosen = torch.nn.functional.one_hot(torch.tensor(paths)).double()
    return torch.einsum("p,ptl->tl", torch.stack(totals).softmax(0), chosen)


def test_it_gives_the_marginals_of_all_sequences_and_their_gradients():
    crf = CRF(3, backend="eager").double()
    (weight,) = crf.parameters()
    torch.nn.init.normal_(weight, std=0.4)
    x, lengths = torch.randn(4, 3, 3, dtype=torch.float64, requires_grad=True), [4, 1, 2]
    y, _ = crf(x, lengths=lengths)
    actual = torch.cat([y[:n, row].softmax(-1) for row, n in enumerate(lengths)])
    expected = torch.cat([marginals(x[:n, row], crf.transitions) for row, n in enumerate(lengths)])
    torch.testing.assert_close(actual, expected)
    probe = torch.randn_like(actual)
    gradients = (torch.autograd.grad(p, [x, weight], probe) for p in (actual, expected))
    torch.testing.assert_close(*gradients)
