"""The work of reading a table grows in line with its columns."""

import numpy as np

from jaxdaw.datasets.table_file import TableFile


def test_a_wide_table_is_read_in_no_more_batches_than_a_narrow_one(tmp_path):
    batches = {}
    for width in (300, 1200):
        cells = np.random.default_rng(0).integers(10**8, 10**9, (600, width))
        path = tmp_path / f"{width}.csv"
        np.savetxt(path, cells, "%d", ",", header=",".join(f"x{place}" for place in range(width)), comments="")
        batches[width] = [batch[0].to_pylist() for batch in TableFile(path, ["x0"]).batches([width - 1])]
        assert [int(cell) for batch in batches[width] for cell in batch] == cells[:, -1].tolist()
    assert 1 < len(batches[1200]) <= len(batches[300])
