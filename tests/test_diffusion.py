import pytest
import torch

from dddmvc import InputError
from dddmvc.diffusion import sde
from dddmvc.diffusion.samplers import sample

MEAN, DEVIATION = 1.5, 0.6
PRIORS = torch.tensor([2.0, -3.0]).view(2, 1, 1, 1).expand(2, 1, 200, 100)


def gaussian_score(states, t):
    """Exact for data drawn from N(MEAN, DEVIATION²)."""
    g, s = sde.gamma(t), sde.sigma(t)
    centred = (states - (1 - g) * PRIORS).mean(0) - g * MEAN
    return -centred / (g**2 * DEVIATION**2 + s**2)


def sampled(score, steps, sampler):
    mel = torch.full(PRIORS.shape[1:], MEAN)
    return sample(score, PRIORS, mel, lambda: torch.randn_like(mel), steps, sampler)


@pytest.mark.parametrize("sampler", ["ml", "em", "pf"])
def test_samplers_recover_a_gaussian(sampler):
    result = sampled(gaussian_score, 400, sampler)
    assert float(result.mean()) == pytest.approx(MEAN, abs=0.02)
    assert float(result.std()) == pytest.approx(DEVIATION, abs=0.02)


def test_the_probability_flow_draws_no_noise_after_the_start():
    mel = torch.zeros(PRIORS.shape[1:])
    start = torch.randn_like(mel)
    results = [
        sample(gaussian_score, PRIORS, mel, iter([start, *torch.randn(6, *mel.shape)]).__next__, 6, "pf")
        for _ in range(2)
    ]
    assert torch.equal(*results)


def test_an_unknown_sampler_is_an_error():
    with pytest.raises(InputError, match="'heun' is not one of ml, em, pf"):
        sampled(gaussian_score, 2, "heun")


def test_the_true_velocity_gives_the_true_score():
    mel, noise, t = torch.randn(1, 200, 100), torch.randn(1, 200, 100), torch.tensor([0.3])
    velocity = sde.gamma(t) * noise - sde.sigma(t) * (mel - PRIORS.sum(0))
    score = sde.preconditioned(lambda states, t: velocity, PRIORS)
    assert sde.score_matching_loss(score, mel, PRIORS, t, noise).max() < 1e-11


def test_a_silent_preconditioned_network_returns_the_priors():
    score = sde.preconditioned(lambda states, t: torch.zeros_like(states[0]), PRIORS)
    result = sample(score, PRIORS, PRIORS.sum(0), lambda: torch.zeros(1, 200, 100), 6, "ml")
    torch.testing.assert_close(result, PRIORS.sum(0), atol=1e-4, rtol=0)
