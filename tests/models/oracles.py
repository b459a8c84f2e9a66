"""Each click model's equations for one example, in loops, sharing no code with `models`.

An oracle takes the model's parameters by name, and one example: `x[table]` is its lookup and
`x["dense"]` its dense inputs.
"""

from itertools import combinations, product

import torch

relu = torch.relu


def under(p, prefix):
    return {k.removeprefix(f"{prefix}."): v for k, v in p.items() if k.startswith(f"{prefix}.")}


def numbered(p, prefix):
    """The parameters of prefix.0, prefix.1, ..., skipping layers that have none."""
    inner = under(p, prefix)
    numbers = sorted({int(name.split(".")[0]) for name in inner})
    return [under(inner, str(number)) for number in numbers]


def affine(layer, x):
    return torch.stack([torch.dot(row, x) for row in layer["weight"]]) + layer.get("bias", 0)


def mlp(p, prefix, x, activation=relu):
    for layer in numbered(p, prefix):
        x = activation(affine(layer, x))
    return x


def score(p, prefix, x):
    return affine(under(p, prefix), x)[0]


def joined(vectors):
    return torch.cat(list(vectors))


def stacked(x):
    return torch.cat([x["vectors"], x["dense"]])


def lr(p, x):
    return p["first_order.bias"] + sum(w[0] for w in x["linear"])


def fm(p, x):
    return lr(p, x) + sum(torch.dot(a, b) for a, b in combinations(x["vectors"], 2))


def ffm(p, x):
    fields = len(x["vectors"])
    v = [row.chunk(fields) for row in x["vectors"]]
    return lr(p, x) + sum(torch.dot(v[i][j], v[j][i]) for i, j in combinations(range(fields), 2))


def deepfm(p, x):
    return fm(p, x) + score(p, "score", mlp(p, "deep", joined(x["vectors"])))


def deep_crossing(p, x):
    y = torch.cat([relu(x["vectors"] + p["embedding_bias"]), x["dense"]])
    for unit in numbered(p, "units"):
        y = relu(y + affine(under(unit, "1"), mlp(unit, "0", y)))
    return score(p, "score", y)


def pnn(p, x):
    e = x["vectors"]
    fields, dim = e.shape
    l1 = affine(under(p, "l_z"), joined(e))
    triangle = [(i, j) for i in range(fields) for j in range(i, fields)]
    for i, j in product(range(fields), repeat=2):
        if (w := p.get("products.inner.weigh.weight")) is not None:  # shared by (i, j) and (j, i)
            w_ij = w[:, triangle.index((min(i, j), max(i, j)))] / (1 if i == j else 2)
            l1 = l1 + w_ij * torch.dot(e[i], e[j])
        if (thetas := p.get("products.inner.theta")) is not None:
            l1 = l1 + sum(theta[:, i] * theta[:, j] for theta in thetas) * torch.dot(e[i], e[j])
        if (w := p.get("products.outer.weigh.weight")) is not None:
            w = w.view(-1, dim, dim)
            l1 = l1 + ((w + w.mT) / 2 * torch.outer(e[i], e[j])).sum((1, 2))
    *hidden, last = numbered(p, "later")
    y = relu(l1)
    for layer in hidden:
        y = relu(affine(layer, y))
    return affine(last, y)[0]


def wide_deep(p, x):
    wide = p["wide.bias"] + sum(w[0] for w in x["wide"])
    return wide + score(p, "score", mlp(p, "deep", stacked(x)))


def dcn(p, x):
    y = x0 = stacked(x)
    for w, b in zip(under(p, "w").values(), under(p, "b").values(), strict=True):
        y = torch.outer(x0, y) @ w[:, 0] + b + y
    return score(p, "cross_score", y) + score(p, "deep_score", mlp(p, "deep", x0))


def dcn_v2(p, x):
    y = x0 = stacked(x)
    for layer in numbered(p, "cross"):
        if "weight" not in layer:
            layer = {"weight": layer["1.weight"] @ layer["0.weight"], "bias": layer["1.bias"]}
        y = x0 * affine(layer, y) + y
    if "cross_score.weight" not in p:
        return score(p, "deep_score", mlp(p, "deep", y))
    return score(p, "cross_score", y) + score(p, "deep_score", mlp(p, "deep", x0))


def dlrm(p, x):
    z = [mlp(p, "bottom", x["dense"])] if len(x["dense"]) else []
    dots = torch.stack([torch.dot(a, b) for a, b in combinations([*z, *x["vectors"]], 2)])
    return score(p, "score", mlp(p, "top", torch.cat([*z, dots])))


def xdeepfm(p, x):
    maps, sums = x["vectors"], []
    for weights in under(p, "cin.w").values():
        pairs = list(product(enumerate(maps), enumerate(x["vectors"])))
        maps = [sum(w[i, j] * a * b for (i, a), (j, b) in pairs) for w in weights]
        sums += [feature_map.sum() for feature_map in maps]
    deep = score(p, "deep_score", mlp(p, "deep", joined(x["vectors"])))
    return lr(p, x) + score(p, "cin_score", torch.stack(sums)) + deep


def autoint(p, x, heads=2):
    e = list(x["vectors"])
    for layer in numbered(p, "attention"):
        by_head = list(zip(*(layer[f"{w}.weight"].chunk(heads) for w in "qkv"), strict=True))
        updated = []
        for own in e:
            outputs = []
            for q, k, v in by_head:
                weights = [torch.exp(torch.dot(q @ own, k @ other)) for other in e]
                total = sum(w * (v @ other) for w, other in zip(weights, e, strict=True))
                outputs.append(total / sum(weights))
            updated.append(relu(joined(outputs) + layer["r.weight"] @ own))
        e = updated
    deep = score(p, "deep.1", mlp(p, "deep.0", joined(x["vectors"]))) if under(p, "deep") else 0
    return score(p, "score", joined(e)) + deep


def final_mlp(p, x):
    def stream(q, table):
        context = joined(x[table]) if table in x else q["learned"]
        gate = 2 * torch.sigmoid(affine(under(q, "gate.1"), mlp(q, "gate.0", context)))
        return mlp(q, "deep", gate * x["vectors"])

    o1, o2 = stream(under(p, "first"), "context"), stream(under(p, "second"), "second_context")
    bilinear = o1 @ torch.block_diag(*p["w"]) @ o2
    return score(p, "first_score", o1) + score(p, "second_score", o2) + bilinear


def fcn_branches(p, x):
    def gate(layer, y):
        c = layer["w.weight"] @ y
        normal = (c - c.mean()) / torch.sqrt(((c - c.mean()) ** 2).mean() + 1e-5)
        mask = relu(normal * layer["layer_norm.weight"] + layer["layer_norm.bias"])
        return torch.cat([c, c * mask])[: len(y)] + layer["b"]

    a = b = x0 = joined(x["vectors"])
    for layer in numbered(p, "linear"):
        a = a + x0 * gate(layer, a)
    for layer in numbered(p, "exponential"):
        b = b + b * gate(layer, b)
    return torch.stack([score(p, "linear_score", a), score(p, "exponential_score", b)])


def fcn(p, x):
    return fcn_branches(p, x).mean()


def fnn(p, x):
    z = [p["first_order.bias"][None]]
    for w, v in zip(x["linear"], x["vectors"], strict=True):
        z += [w, v]
    return score(p, "score", mlp(p, "deep", joined(z), torch.tanh))


def snn(p, x):
    dense = affine(under(p, "dense"), x["dense"]) if len(x["dense"]) else 0
    z = torch.sigmoid(p["bias"] + sum(x["weights"]) + dense)
    return score(p, "score", mlp(p, "deep", z, torch.tanh))


def nfm(p, x):
    bi = sum(a * b for a, b in combinations(x["vectors"], 2))
    return lr(p, x) + score(p, "h", mlp(p, "deep", bi))


def afm_attention(p, x):
    products = [a * b for a, b in combinations(x["vectors"], 2)]
    weights = [torch.exp(score(p, "h", relu(affine(under(p, "w"), c)))) for c in products]
    return [(weight / sum(weights), c) for weight, c in zip(weights, products, strict=True)]


def afm(p, x):
    return lr(p, x) + score(p, "p", sum(a * c for a, c in afm_attention(p, x)))


def afm_dnn(p, x):
    pooled = sum(a * c for a, c in afm_attention(p, x))
    return lr(p, x) + score(p, "p.1", mlp(p, "p.0", pooled))


ipnn = opnn = pnn_star = pnn
