import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.detect.decode import decode_boxes
from walnut_training.nets import plain, yolov5
from walnut_training.train.distillation import TeacherTargets, feature_loss, logit_loss
from walnut_training.train.loss import NO_TARGET, DetectionLoss, alpha_ciou, decode


def loss_for(levels, crop_px, **settings):
    return DetectionLoss(levels, crop_px, torch.device("cpu"), **settings)


def outputs(loss, seed=0):
    torch.manual_seed(seed)
    rows = len(loss.priors)
    return (torch.randn(2, rows, 1) - 3).requires_grad_(), torch.randn(2, rows, 4).requires_grad_()


@pytest.mark.parametrize("alpha", [1, 2, 3])
def test_alpha_ciou_follows_the_formula(alpha):
    iou, distance = 4 / 8, 1 / (4**2 + 2**2)
    v = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    expected = 1 - iou**alpha + distance**alpha + (v / (1 - iou + v) * v) ** alpha
    loss, _ = alpha_ciou(torch.tensor([0.0, 0, 2, 2]), torch.tensor([0.0, 0, 4, 2]), alpha)
    assert float(loss) == pytest.approx(expected, abs=1e-6)


def test_training_decodes_as_the_device_does():
    loss = loss_for(yolov5.LEVELS, 64)
    offsets = outputs(loss)[1][0].detach()
    on_device = decode_boxes(offsets.numpy(), loss.priors.numpy())
    np.testing.assert_allclose(decode(offsets, loss.priors), on_device, atol=1e-3)


def test_an_image_with_no_fruit_only_lowers_scores():
    loss = loss_for(plain.LEVELS, 64)
    logits, offsets = outputs(loss)
    sum(loss(logits, offsets, torch.empty(0, 7)).values()).backward()
    assert (logits.grad > 0).all()
    assert not offsets.grad.any()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from([plain.LEVELS, yolov5.LEVELS]), st.floats(0, 1), st.floats(0, 1), st.floats(7, 250))
def test_every_fruit_has_a_prior_near_it(levels, across, down, size):
    loss = loss_for(levels, 256)
    x, y = across * (256 - size), down * (256 - size)
    logits = torch.full((2, len(loss.priors), 1), -5.0, requires_grad=True)
    offsets = torch.zeros(2, len(loss.priors), 4, requires_grad=True)
    sum(loss(logits, offsets, torch.tensor([[1, x, y, x + size, y + size, 0, 1]])).values()).backward()
    crop, index, _ = torch.nonzero(logits.grad < 0, as_tuple=True)
    assert set(crop.tolist()) == {1}
    prior = loss.priors[index]
    assert ((prior[:, :2] - torch.tensor([x, y]) - size / 2).abs() <= prior[:, 4:] + 1e-3).all()
    assert offsets.grad.isfinite().all()


@pytest.mark.parametrize("temperature", [1, 4])
def test_distillation_is_least_when_the_student_agrees(temperature):
    loss = loss_for(plain.LEVELS, 64)
    with torch.no_grad():
        teacher, (logits, offsets) = outputs(loss), outputs(loss, seed=1)
        targets = TeacherTargets(plain.LEVELS, plain.LEVELS, 64, torch.device("cpu"))(*teacher)
        assert abs(logit_loss(teacher, targets, loss.priors, temperature)) < 1e-3
        assert logit_loss((logits, teacher[1]), targets, loss.priors, temperature) > 0.1
        assert logit_loss((teacher[0], offsets), targets, loss.priors, temperature) > 0.1


def test_a_student_with_one_anchor_copies_the_most_confident_of_its_cell():
    theirs, own = loss_for(yolov5.LEVELS, 64), loss_for(plain.LEVELS, 64)
    logits, offsets = outputs(theirs)
    taught, boxes = TeacherTargets(yolov5.LEVELS, plain.LEVELS, 64, torch.device("cpu"))(logits, offsets)
    assert taught.shape == (2, len(own.priors), 1)
    for row, cell in enumerate(own.priors[:, [0, 1, 4]]):
        [rivals] = torch.nonzero((theirs.priors[:, [0, 1, 4]] == cell).all(1), as_tuple=True)
        best = rivals[logits[1, rivals, 0].argmax()]
        assert taught[1, row] == logits[1, best]
        torch.testing.assert_close(boxes[1, row], decode(offsets[1, best], theirs.priors[best]))


@pytest.mark.parametrize(("assignment", "wanted"), [("soft", 0.75), ("sharp", 1)])
def test_the_best_candidate_is_asked_for_a_score_that_suits_its_fit(assignment, wanted):
    loss = loss_for(plain.LEVELS, 64, assignment=assignment)
    logits = torch.zeros(8, len(loss.priors), 1, requires_grad=True)
    # Three quarters of the 16 px prior at (20, 20).
    terms = loss(logits, torch.zeros(8, len(loss.priors), 4), torch.tensor([[0, 12, 14, 28, 26, 0.0, 1]]))
    terms["score"].backward()
    assert float(0.5 - 8 * logits.grad.min()) == pytest.approx(wanted, abs=1e-4)


def score_gradients(*targets):
    loss = loss_for(plain.LEVELS, 64, assignment="sharp")
    logits = torch.zeros(8, len(loss.priors), 1, requires_grad=True)
    offsets = torch.zeros(8, len(loss.priors), 4, requires_grad=True)
    sum(loss(logits, offsets, torch.tensor(targets)).values()).backward()
    return logits.grad, offsets.grad


def test_a_teachers_label_asks_for_the_teachers_score():
    scores, _ = score_gradients([0, 12, 12, 28, 28, 0, 0.3])
    assert float(0.5 - 8 * scores.min()) == pytest.approx(0.3, abs=1e-4)


def test_a_masked_fruit_is_neither_taught_nor_background():
    scores, boxes = score_gradients([0, 12, 12, 28, 28, 0, 0.0])
    assert 4 <= int((scores == 0).sum()) <= 8
    assert scores.min() == 0 and not boxes.any()


def test_a_mask_does_not_hide_the_labelled_fruit_beside_it():
    alone, _ = score_gradients([0, 12, 12, 28, 28, 0, 1.0])
    beside, _ = score_gradients([0, 12, 12, 28, 28, 0, 1.0], [0, 13, 13, 29, 29, 0, 0.0])
    assert beside.min() == alone.min() < 0


def test_feature_distillation_compares_where_the_energy_is_whatever_the_widths():
    torch.manual_seed(0)
    narrow = torch.randn(2, 4, 8, 8)
    assert feature_loss([narrow], [3 * narrow.repeat(1, 2, 1, 1)]) < 1e-10
    assert feature_loss([narrow], [narrow.flip(-1)]) > 0.1


def test_padding_rows_change_neither_the_loss_nor_its_gradient():
    loss, targets = loss_for(plain.LEVELS, 64), torch.tensor([[1, 10, 10, 30, 30, 0, 1.0]])
    results = []
    for rows in (targets, torch.cat([targets, torch.tensor([NO_TARGET] * 5)])):
        logits, offsets = outputs(loss)
        (total := sum(loss(logits, offsets, rows).values())).backward()
        results.append((total, logits.grad, offsets.grad))
    torch.testing.assert_close(*results)
