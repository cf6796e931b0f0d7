"""Works out which frames are lost to the damage that shows without decoding."""

import numpy as np
from numpy.typing import NDArray

from naopipe.pipeline.video.packet_table import PacketTable

_NEAR_PACKETS = 16
_MIN_GAP_STEPS = 1.5


def find_dropouts(
    table: PacketTable, positions: NDArray[np.intp], ticks: NDArray[np.float64], step: float
) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """Finds where the demuxer lost data. A gap in time elsewhere is only a frame that stays on screen.

    Args:
        table: The stream's packets.
        positions: The packet of each frame, in display order.
        ticks: The frames' rising times.
        step: The usual number of ticks between frames.

    Returns:
        By position, whether the packet is incomplete or follows lost ones; and the frames after which some are missing.
    """
    is_key, harmed = table["is_key"], np.zeros(len(table), np.bool_)
    if table.container == "mpegts":
        # The mark lands on the packet before the incomplete one. A join leaves it too, just before a keyframe.
        marked = np.flatnonzero(table["is_corrupt"]) + 1
        harmed[[each for each in marked if each + 1 < len(table) and not is_key[each + 1]]] = True
    else:
        marked = np.flatnonzero(table["is_corrupt"])
        harmed[marked] = True

    gaps = np.flatnonzero(np.diff(ticks) > _MIN_GAP_STEPS * step)
    is_dropout = np.zeros(len(gaps), np.bool_)
    for position in np.union1d(marked, np.flatnonzero(table["follows_unread_bytes"])):
        is_near = np.abs(positions[gaps] - position) <= _NEAR_PACKETS
        is_dropout |= is_near
        if is_near.any() and table["follows_unread_bytes"][position] and not is_key[position]:
            harmed[position] = True
    return harmed, gaps[is_dropout]


def find_dependent_frames(
    positions: NDArray[np.intp], starts: NDArray[np.intp], broken: NDArray[np.bool_], disposable: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Marks the frames that are bad pictures, or may be predicted from one.

    Args:
        positions: The packet of each frame.
        starts: The keyframe from which each frame is decoded.
        broken: By position, whether the packet is a bad picture.
        disposable: By position, whether no other picture refers to it.
    """
    bad_references_before = np.append(0, np.cumsum(broken & ~disposable))
    return np.asarray(broken[positions] | (bad_references_before[positions] > bad_references_before[starts]))
