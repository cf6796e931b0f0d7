import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import zarr
from hypothesis import given
from hypothesis import strategies as st

from naopipe.pipeline.store.records import Record
from naopipe.pipeline.store.root import Product, Store


@given(
    st.integers(1, 40), st.sampled_from([(), (3,), (2, 5)]), st.sampled_from(["f2", "f8", "i4", "bool"]), st.slices(45)
)
def test_direct_reads_equal_zarrs(count, row_shape, dtype, rows):
    values = np.random.default_rng(count).normal(0, 2, (count, *row_shape)).astype(dtype)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.multiple("naopipe.pipeline.store.writer", _CHUNK_BYTES=24, _SHARD_BYTES=100),
    ):
        product, rows = Product(Store(Path(folder)), "features/key"), slice(rows.start, rows.stop)
        product.create({})
        with product.writer("video", count) as writer:
            writer.append({"values": values})
            writer.publish(Record({}, [], {}, 1, 1, 1, 1, {}))
        read = product.entry("video").read("values", rows)
        assert np.array_equal(zarr.open_array(product.path / "video" / "values")[:], values)
    assert read.dtype == values.dtype and np.array_equal(read, values[rows])
