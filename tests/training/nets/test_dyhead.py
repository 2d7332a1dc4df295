import pytest
import torch
from torch.nn import functional

from walnut_training.nets.dyhead import DeformableConv


@pytest.fixture
def conv():
    torch.manual_seed(0)
    return DeformableConv(4)


def taps(height, width, right=0, down=0):
    """Every tap moved alike, at full weight."""
    return (
        torch.tensor([right, down, 50.0]).repeat_interleave(9).view(1, 27, 1, 1).expand(1, 27, height, width)
    )


@pytest.mark.parametrize(("right", "down"), [(0, 0), (1, 0), (-1, 2)])
def test_whole_shifts_give_an_ordinary_convolution_of_the_shifted_map(conv, right, down):
    x = functional.pad(torch.randn(1, 4, 5, 7), (3, 3, 3, 3))
    expected = functional.conv2d(x.roll((-down, -right), (2, 3)), conv.weight, padding=1)
    torch.testing.assert_close(conv(x, taps(11, 13, right, down)), expected, atol=1e-4, rtol=0)


def test_a_finer_map_is_sampled_at_the_middle_of_each_coarse_cell(conv):
    x = torch.randn(1, 4, 8, 12)
    between = functional.avg_pool2d(functional.pad(x, (1, 1, 1, 1)), 2, 1)
    expected = functional.conv2d(between, conv.weight, stride=2)
    torch.testing.assert_close(conv(x, taps(4, 6)), expected, atol=1e-4, rtol=0)
