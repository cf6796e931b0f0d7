"""Motion against the background, on generated features whose true shifts are known."""

import pytest
import torch

from naopipe.pipeline.curation.hindsight.motion import camera_flows, distances_moved

SIDE = 32
BOX = torch.tensor([0.4, 0.4, 0.6, 0.5])


@pytest.mark.parametrize("seed", range(10))
def test_the_cameras_flow_is_found_though_a_fifth_of_the_frame_moves_otherwise(seed):
    random = torch.Generator().manual_seed(seed)
    kitchen, arm = torch.randn(32, 64, 64, generator=random), torch.randn(32, 17, 12, generator=random)
    corners = torch.randint(13, 19, (3, 2), generator=random)
    maps = torch.stack([kitchen[:, y : y + SIDE, x : x + SIDE] for x, y in corners])
    for step, each in enumerate(maps):
        each[:, 15:, 7 * step : 7 * step + 12] = arm
    flows = camera_flows(maps[None])[0]
    assert flows[:, 2] == pytest.approx(-corners.diff(dim=0) / SIDE, abs=0.01)
    assert flows[:, :2].abs().max() < 0.02


def distance(path, flow=((0, 0), (0, 0), (0, 0))):
    flows = torch.tensor(flow).float().expand(1, len(path) - 1, 3, 2)
    return distances_moved(torch.stack(path)[None, :, None], flows).item()


def test_a_thing_that_only_follows_the_cameras_pan_and_zoom_has_not_moved():
    flow = ((0.2, 0), (0, 0.2), (-0.15, 0.05))
    later = BOX * 1.2 + torch.tensor([-0.15, 0.05] * 2)
    assert distance([BOX, later], flow) == pytest.approx(0, abs=1e-6)
    assert distance([BOX, BOX], flow) > 0.1  # it is carried along with the head


def test_a_thing_that_is_lifted_and_put_back_has_moved_as_far_as_it_got():
    assert distance([BOX, BOX + torch.tensor([0.3, -0.4] * 2), BOX]) == pytest.approx(0.5)


@pytest.mark.parametrize("hidden", [torch.tensor([0.55, 0.4, 0.6, 0.45]), torch.zeros(4)])
def test_a_thing_that_a_hand_covers_has_not_moved(hidden):
    assert distance([BOX, hidden, BOX]) == 0
