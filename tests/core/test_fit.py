"""Fitted Steps' arithmetic, on a model whose converged picture is known, and the text that stores a fit."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from samecast.core.speed.fitted.budget import cost, count_pilots
from samecast.core.speed.fitted.fit import FEWEST, MOST, RIVALS, Case, Fit, parse_fit
from samecast.core.speed.fitted.fitting import FineRun, fit_solver, nearness
from samecast.core.speed.fitted.solver import Solver, count_terms
from samecast.host.fitting.pilots import PROMPTS
from samecast.tests.support import refused

# Gaussian pictures, with this variance in each column.
VARIANCES = torch.logspace(-2, 1, 16)
FINE = np.geomspace(14.6, 0.03, 32).tolist()
WEIGHTS = tuple(tuple((-1) ** n / 2**n for n in range(count_terms(step))) for step in range(4))
FIT = Fit(Case("00ff", 7.0, 128, 4), Solver((14.5, 3.0, 0.5, 2e-05), WEIGHTS), RIVALS[0], 4.5)


def noise(seed):
    return torch.randn(3, 1, 4, 16, generator=torch.Generator().manual_seed(seed))


def exact(seed, sigma):
    return noise(seed) * (VARIANCES + sigma**2).sqrt()


def predict(x, sigma):
    return x * VARIANCES / (VARIANCES + sigma**2), torch.zeros_like(x)


def fine_run(seed):
    latents = [exact(seed, sigma) for sigma in FINE]
    predictions = [predict(*point)[0] for point in zip(latents, FINE, strict=True)]
    return FineRun(FINE, torch.stack(latents), torch.stack(predictions), exact(seed, 0))


@pytest.mark.parametrize("sigma", [14.6, 9.0, 1.0, 0.11, 0.03, 0])
def test_a_fine_run_is_known_between_its_steps(sigma):
    torch.testing.assert_close(fine_run(0).at(sigma), exact(0, sigma), atol=1e-3, rtol=1e-3)


def test_a_fitted_solver_far_outdoes_euler_on_new_noise():
    sigmas = fine_run(0).spread(8)
    solver, _ = fit_solver(predict, exact(0, FINE[0]), fine_run(0), sigmas)
    euler = exact(1, FINE[0])
    for sigma, after in zip(sigmas, [*sigmas[1:], 0], strict=True):
        euler = torch.lerp(predict(euler, sigma)[0], euler, after / sigma)
    assert (nearness(solver(predict, exact(1, FINE[0])), exact(1, 0)) > nearness(euler, exact(1, 0)) + 15).all()


def test_no_pilot_is_judged_by_weights_that_saw_it():
    fine = fine_run(0)
    odd = replace(fine, finished=fine.finished * torch.tensor([5.0, 1, 1]).view(3, 1, 1, 1))
    first, second = (fit_solver(predict, exact(0, FINE[0]), run, fine.spread(6))[1] for run in (fine, odd))
    # In-sample, five times the target would drag the pilot a long way towards it.
    assert (second[0] - first[0]).norm() < 0.1 * first[0].norm()


@pytest.mark.parametrize("evaluations", range(FEWEST, MOST + 1))
def test_there_are_always_pilots_enough_and_the_sigmas_fall(evaluations):
    assert 5 <= count_pilots(evaluations) <= len(PROMPTS)
    sigmas = fine_run(0).spread(evaluations)
    assert (len(sigmas), sigmas[0]) == (evaluations, pytest.approx(FINE[0]))
    assert (np.diff(sigmas) < 0).all()
    assert sigmas[-1] >= FINE[-1] * 0.999


def test_sdxls_sizes_and_nearby_cfgs_share_a_fit():
    sizes = [(128, 128), (152, 104), (96, 168), (192, 80), (160, 128)]
    assert {Case.nearest("a", cfg, h * w, 12) for cfg in (6, 7, 8.5) for h, w in sizes} == {Case("a", 7, 128, 12)}


def test_a_fit_costs_at_most_twelve_pages_of_any_size():
    dearest = max(cost(count_pilots(evaluations), evaluations) for evaluations in range(FEWEST, MOST + 1))
    assert all(dearest * Case.nearest("a", 3, area, 12).side ** 2 <= 600.5 * area for area in range(64, 70_000, 8))


@pytest.mark.parametrize(
    "typed",
    [
        lambda text: text,
        lambda text: text.replace("\n", " "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n") + "\r\n",
        lambda text: f"“{text.upper()}”",
        lambda text: f"```\n{text}\n```".replace("-", "−").replace(" ", "\xa0"),
    ],
)
def test_a_fit_survives_being_pasted(typed):
    assert parse_fit(typed(str(FIT))) == FIT


def test_blank_text_is_no_fit():
    assert parse_fit(" \r\n") is None


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("beta(2, 5)", "does not start"),
        ("samecast-fit", "cut short"),
        (str(FIT)[:-20], "cut short"),
        (str(FIT).replace("0.25", "0.26", 1), "changed"),
        (str(FIT) * 2, "changed"),
        (str(replace(FIT, solver=Solver((1, 2, 3, 4), WEIGHTS))), "changed"),
        (str(replace(FIT, solver=Solver((4, 3, 2, float("nan")), WEIGHTS))), "changed"),
        (str(replace(FIT, rival="euler/none")), "changed"),
        ("samecast-fit 2 more", "newer Samecast"),
        ("1 " * 20_000, "over 20000"),
    ],
    ids=range(10),
)
def test_a_malformed_fit_is_refused_with_the_mend(text, phrase):
    with refused("Fitted Steps", phrase, "`fit`"):
        parse_fit(text)


VERSION_1 = """
samecast-fit 1 00ff 7 128 4 dpmpp_2m/karras 4.5
14.5 0.2 0.8 0
3 0.25 -0.25 0 1 0
0.5 0.5 0 0 0 0.25 0.5 0
0.1 0 0 0 0 0 0 0 1 -1
170cf9a4
"""


def test_a_stored_fit_of_version_1_keeps_its_meaning():
    fit = parse_fit(VERSION_1)
    assert (fit.case, fit.rival, fit.lead) == (Case("00ff", 7, 128, 4), "dpmpp_2m/karras", 4.5)
    seen = []

    def predict(x, sigma):
        seen.append(float(x))
        return torch.tensor(sigma), torch.tensor(2.0)

    assert float(fit.solver(predict, torch.tensor(10.0))) == pytest.approx(0.1 - 2)
    assert seen == pytest.approx([10, 13.6, 2.775, 2.1375])
