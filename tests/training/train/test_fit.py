import pytest
import torch

from walnut_edge.errors import WalnutError
from walnut_training.data.batches import BatchSettings, make_batch
from walnut_training.prune.budget import Budget
from walnut_training.prune.channels import prune
from walnut_training.recipes.recipe import Stage
from walnut_training.train import ema, fit, precision
from walnut_training.train.stage import _blend_unless_harmful


def stage(**settings):
    return Stage(name="s", network="plain", epochs=4, checks=2, crop_px=64, **settings)


@pytest.mark.parametrize("optimiser", ["muon", "sgd", "adamax"])
def test_a_resumed_fit_ends_where_an_unbroken_one_does(untrained, pool, tmp_path, monkeypatch, optimiser):
    def killed(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(fit, "SAVE_EVERY_S", 0)
    wide = untrained().network
    narrow, settings = (
        prune(wide, Budget(1, "GFLOPs", lambda network: network.gflops())),
        stage(optimiser=optimiser),
    )
    unbroken = fit.Fit(narrow, None, settings, pool, tmp_path / "unbroken")
    unbroken.run(lambda _: None)
    with pytest.raises(KeyboardInterrupt):
        fit.Fit(narrow, None, settings, pool, tmp_path / "broken").run(killed)

    resumed = fit.Fit(wide, None, settings, pool, tmp_path / "broken")  # The checkpoint's widths win.
    assert len(resumed.history.epochs) == 1
    resumed.run(lambda _: None)
    torch.testing.assert_close(
        resumed.ema.network.state_dict(), unbroken.ema.network.state_dict(), atol=1e-4, rtol=1e-3
    )


def test_divergence_stops_the_fit(untrained, pool, tmp_path):
    diverging = fit.Fit(untrained().network, None, stage(learning_rate=1e30), pool, tmp_path / "checkpoint")
    with pytest.raises(WalnutError, match="diverged"):
        diverging.run(lambda _: None)
    assert not (tmp_path / "checkpoint").exists()


def test_blending_moves_a_copy_back_by_its_share(untrained):
    start, tuned = untrained().network, untrained().network
    with torch.no_grad():
        next(start.parameters()).fill_(1)
        next(tuned.parameters()).fill_(5)
    assert (next(ema.blended(tuned, start, 0.25).parameters()) == 4).all()
    assert (next(tuned.parameters()) == 5).all()


@pytest.mark.parametrize("name", ["plain", "gda", "w-yolo"])
def test_a_step_in_bfloat16_is_close_to_one_in_float32(untrained, pool, tmp_path, monkeypatch, name):
    network, losses = untrained(name).network, []
    for bfloat16 in (False, True):
        monkeypatch.setattr(precision, "has_bfloat16", lambda _, answer=bfloat16: answer)
        fitting = fit.Fit(network, None, stage(batch=2), pool, tmp_path / "none")
        fitting._optimiser.set_rate(0, 10)
        losses.append(
            float(sum(fitting._learn(*make_batch(pool, BatchSettings.of(stage(batch=2)), 0)).values()))
        )
        assert all(p.isfinite().all() for p in fitting._network.parameters())
    assert losses[1] != losses[0] and losses[1] == pytest.approx(losses[0], rel=0.2)


def test_a_checkpoint_of_another_network_is_refused(untrained, pool, tmp_path):
    fit.Fit(untrained().network, None, stage(), pool, tmp_path / "checkpoint")._save()
    with pytest.raises(WalnutError, match="another network"):
        fit.Fit(untrained(neck="pan").network, None, stage(), pool, tmp_path / "checkpoint")


def test_a_start_of_other_widths_is_not_blended_back(untrained):
    tuned = untrained()
    assert _blend_unless_harmful(tuned, untrained(width_8=32).network, 0.35, data=None) is tuned.network
