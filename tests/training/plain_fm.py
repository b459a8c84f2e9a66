"""An FM with whole tables and textbook optimizers, written without the pipeline's code."""

import itertools

import torch


def train_plain_fm(tables, features, batches, rule, lr, l2, bias_lr, period=1):
    """`tables[name, vocabulary]` are the initial weights, and are trained in place.

    L2 is owed for every step, and paid each `period` steps and at the end.
    """
    bias = torch.zeros((), dtype=torch.float64, requires_grad=True)
    vocabularies = {vocabulary for _, vocabulary in tables}
    sums = dict.fromkeys(vocabularies, 0)
    for step, batch in enumerate(batches, 1):
        owed = (step - 1) % period + 1 if step % period == 0 or step == len(batches) else 0
        rows = {
            v: torch.cat([tables["vectors", v], tables["linear", v]], 1).requires_grad_()
            for v in vocabularies
        }
        pooled = [counts(f, batch, features) @ rows[f.vocabulary] for f in features.as_fields]
        logits = bias + sum(e[:, -1] for e in pooled)
        for a, b in itertools.combinations(pooled, 2):
            logits = logits + (a[:, :-1] * b[:, :-1]).sum(1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, batch.labels["label"].double()
        )
        loss = loss * len(batch) / len(batches[0])  # a short batch's rows count like any other
        bias_gradient, *gradients = torch.autograd.grad(loss, [bias, *rows.values()])
        bias.data -= bias_lr * bias_gradient
        for (v, row), gradient in zip(rows.items(), gradients, strict=True):
            step_size = lr
            if rule != "sgd":
                stored_width = -(-row.shape[1] // 4) * 4
                squares = gradient**2
                sums[v] += squares if rule == "adagrad" else squares.sum(1, True) / stored_width
                step_size = (sums[v] > 0) * lr / (sums[v].sqrt() + 1e-8)
            row = (row.detach() - step_size * gradient) / (1 + l2 * step_size) ** owed
            tables["vectors", v], tables["linear", v] = row[:, :-1], row[:, -1:]


def counts(field, batch, features):
    """[B, size]: how much of each id an example holds."""
    if field.pooling == "number":
        return batch.dense[:, [features.dense.index(field.name)]].double()
    bag = batch.bags[field.name]
    lengths = [1] * len(batch) if bag.lengths is None else bag.lengths.tolist()
    matrix, position = torch.zeros(len(batch), field.size, dtype=torch.float64), 0
    for example, length in enumerate(lengths):
        for _ in range(length):
            weight = bag.weights[position] if field.pooling == "weighted" else 1
            matrix[example, bag.ids[position]] += weight / (
                length if field.pooling == "mean" else 1
            )
            position += 1
    return matrix
