import numpy as np

from crossfield.pipeline.serving.item_index import TOP, ItemIndex


def test_the_index_finds_what_exact_search_does_among_vectors_of_uneven_spread():
    random, spread = np.random.default_rng(0), 1 / np.arange(1, 16, dtype=np.float32)
    items, sample, queries = (
        spread * random.standard_normal((count, 15), np.float32) for count in (20_000, 200, 100)
    )
    index, reported = ItemIndex.build(items, sample)
    exact, (_, found) = (-queries @ items.T).argsort(1)[:, :TOP], index.search(queries, TOP)
    assert min(reported, (exact[:, :, None] == found[:, None]).any(2).mean()) >= 0.95
