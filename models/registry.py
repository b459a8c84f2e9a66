"""Every built-in model by name. Paths, not imports, so that listing them does not load torch."""

# By `Model.task`. A task's training defaults are in pipeline/config/presets/defaults/TASK.yaml.
MODELS_BY_TASK = {
    "click": {
        "lr": "crossfield.models.click.lr:LR",
        "fm": "crossfield.models.click.fm:FM",
        "ffm": "crossfield.models.click.ffm:FFM",
        "deep_crossing": "crossfield.models.click.deep_crossing:DeepCrossing",
        "ipnn": "crossfield.models.click.pnn:IPNN",
        "opnn": "crossfield.models.click.pnn:OPNN",
        "pnn_star": "crossfield.models.click.pnn:PNNStar",
        "wide_deep": "crossfield.models.click.wide_deep:WideDeep",
        "dcn": "crossfield.models.click.dcn:DCN",
        "fnn": "crossfield.models.click.fnn:FNN",
        "snn": "crossfield.models.click.snn:SNN",
        "deepfm": "crossfield.models.click.deepfm:DeepFM",
        "nfm": "crossfield.models.click.nfm:NFM",
        "afm": "crossfield.models.click.afm:AFM",
        "afm_dnn": "crossfield.models.click.afm:AFMDNN",
        "dcn_v2": "crossfield.models.click.dcn_v2:DCNv2",
        "dlrm": "crossfield.models.click.dlrm:DLRM",
        "xdeepfm": "crossfield.models.click.xdeepfm:XDeepFM",
        "autoint": "crossfield.models.click.autoint:AutoInt",
        "final_mlp": "crossfield.models.click.final_mlp:FinalMLP",
        "fcn": "crossfield.models.click.fcn:FCN",
        "shared_bottom": "crossfield.models.multitask.shared_bottom:SharedBottom",
        "mmoe": "crossfield.models.multitask.mmoe:MMoE",
        "ple": "crossfield.models.multitask.ple:PLE",
        "esmm": "crossfield.models.multitask.esmm:ESMM",
        "din": "crossfield.models.sequence.din:DIN",
        "dien": "crossfield.models.sequence.dien:DIEN",
        "bst": "crossfield.models.sequence.bst:BST",
    },
    "reconstruction": {
        "i_autorec": "crossfield.models.collaborative.autorec:ItemAutoRec",
        "u_autorec": "crossfield.models.collaborative.autorec:UserAutoRec",
    },
    "rating": {
        "mf": "crossfield.models.collaborative.mf:MF",
    },
    "ranking": {
        "gmf": "crossfield.models.collaborative.ncf:GMF",
        "ncf_mlp": "crossfield.models.collaborative.ncf:NCFMLP",
        "neumf": "crossfield.models.collaborative.ncf:NeuMF",
    },
    "retrieval": {
        "two_tower": "crossfield.models.retrieval.two_tower:TwoTower",
    },
    "sequential": {
        "sasrec": "crossfield.models.retrieval.sasrec:SASRec",
        "hstu": "crossfield.models.retrieval.hstu:HSTU",
    },
}
MODELS = {name: path for models in MODELS_BY_TASK.values() for name, path in models.items()}
