"""Small synthetic user-item logs, and ways to look at what becomes of them."""

import numpy as np

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.user_item.interactions import Pairs
from crossfield.pipeline.tasks.base import Rows, Share, Training
from crossfield.pipeline.training.stages import stages_of


def tastes(users=60, items=40, each=14):
    """Rows of (user, item, rating, time). Users mostly take, and like, items of their parity."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        own = np.arange(items) % 2 == user % 2
        chances = np.where(own, 12.0, 1.0)
        for item in random.choice(items, each, replace=False, p=chances / chances.sum()):
            rating = 1 + 2 * int(own[item]) + 2 * int(item % 3 == 0)
            rows.append((f"u{user}", f"i{item}", rating, int(random.integers(10**9, 2 * 10**9))))
    return [rows[place] for place in random.permutation(len(rows))]


def write(path, rows, separator="\t"):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def settings_for(folder, preset, rows, *overrides):
    log = write(folder / "log.tsv", rows)
    common = [f"workdir={folder}", f"data.path={log}", "tracking.enabled=false"]
    return load_settings(preset, [*common, "train.precision=fp32", *overrides])


def prepared(folder, preset, rows, *overrides):
    return prepare(settings_for(folder, preset, rows, *overrides)).dataset


def rows_of(dataset, split):
    """(user, item, rating) in the log's own ids; None for an unseen one."""
    encoder, pairs = Encoder.open(dataset.folder / "encoding"), Pairs.read(dataset, split)
    users, items = (
        encoder.values("user").take(pairs.users),
        encoder.values("item").take(pairs.items),
    )
    return list(zip(users.to_pylist(), items.to_pylist(), pairs.ratings.tolist(), strict=True))


class Posed:
    """A model's task on a prepared log, as one worker has it."""

    def __init__(self, settings, rank=0, workers=1):
        self.dataset, self.share = prepare(settings).dataset, Share(rank, workers)
        model = build_model(settings.model, self.dataset.encoding.features())
        self.task = stages_of(model, settings.train)[-1].task(self.dataset, settings.evaluation)
        self.batches = self.task.epochs(
            Training(self.dataset, settings.train, settings.seed, self.share)
        ).batches

    def evaluate(self, split, score, thorough):
        name, rows = self.task.model.features.target.name, Rows.of(self.dataset, split, self.share)
        return self.task.evaluate(rows, lambda batch: {name: score(batch)}, thorough)
