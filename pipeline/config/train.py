"""Settings under `train.`."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from crossfield.pipeline.config.base import RunName, Section


class DenseOptimizer(Section):
    """The optimizer of a model's dense layers."""

    name: Literal["adam", "adamw", "adagrad", "sgd"] = "adam"
    """`adamw` decouples `l2` from the gradient."""
    lr: PositiveFloat = 1e-3
    """Learning rate."""
    l2: NonNegativeFloat = 0.0
    """Adds l2/2 · |W|² over the weight matrices to the mean loss."""


class TableOptimizer(Section):
    """The fused optimizer of one group of tables."""

    name: Literal["rowwise_adagrad", "adagrad", "sgd", "ftrl"] = "rowwise_adagrad"
    """`ftrl` is FTRL-Proximal, for tables of width 1."""
    lr: PositiveFloat = 0.01
    """Learning rate; FTRL's α."""
    l2: NonNegativeFloat | None = None
    """Adds l2/2 · |E|² over whole tables to the mean loss; FTRL's λ2. Unset: from `l2_sum`."""
    l2_sum: NonNegativeFloat = 0.0
    """`l2` against the loss summed over an epoch, so that it fades as the data grow."""
    l1: NonNegativeFloat = 0.0
    """FTRL's λ1."""

    @model_validator(mode="after")
    def _l1_needs_ftrl(self) -> Self:
        if self.l1 and self.name != "ftrl":
            raise ValueError(f"l1 has no effect with {self.name}: use name=ftrl, or l1=0")
        return self

    def l2_for(self, rows_per_epoch: int) -> float:
        return self.l2_sum / rows_per_epoch if self.l2 is None else self.l2


class Goal(Section):
    """What the loss is, and so what a model's outputs mean."""

    loss: Literal["logistic", "squared"] = "logistic"
    """Click models. `squared` fits targets of ±1, and picks the best checkpoint by RMSE."""
    target_weights: dict[str, PositiveFloat] = {}
    """With several labels: each one's weight in the loss and in picking the best, if not 1."""


class StageSettings(Goal):
    """The settings that a pre-training stage may have of its own."""

    epochs: PositiveInt = 1
    """Most passes over the training rows."""
    max_steps: PositiveInt | None = None
    """Most steps."""
    batch_size: PositiveInt = 4096
    """Rows a step, over all workers."""
    negatives: PositiveInt = 4
    """On a log of positives: unseen items drawn for each, afresh every epoch."""
    optimizer: DenseOptimizer = DenseOptimizer()
    """Of the dense layers."""
    tables: dict[str, TableOptimizer] = {}
    """By table group: `embedding`, and any other that the model declares."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the learning rates rise from zero."""
    plateau_decay: float = Field(1.0, gt=0, le=1)
    """Multiplies the learning rates after each validation without a gain."""
    eval_every: PositiveInt | None = None
    """Steps between validations. Unset: after each epoch, and up to ten times within a long one."""
    patience: PositiveInt = 2
    """Stop after this many validations in a row without a gain."""

    def table_optimizer(self, group: str) -> TableOptimizer:
        return self.tables.get(group, TableOptimizer())


class CudaSettings(Section):
    """Ways to fit larger tables on GPUs."""

    host_cache: float | None = Field(None, gt=0, le=1)
    """Let tables that do not fit stay in host memory, with this share of rows cached on the GPU."""
    cache_all: bool = False
    """With `host_cache`: keep the tables in host memory even where they would fit."""
    fp16_tables: bool = False
    """Store tables in half precision."""
    all_to_all: Literal["fp32", "bf16"] = "fp32"
    """Precision of the vectors and gradients that workers exchange."""


class TrainSettings(StageSettings):
    """How and where the model is trained."""

    stages: dict[str, dict[str, Any]] = {}
    """By pre-training stage: the keys above, where they differ from the main stage's."""
    init_from: RunName | None = None
    """Start from this run's best checkpoint, weights and optimizer state."""
    final_pass: bool | None = None
    """Once measured on them, train on the rows held out of `data.path`. Unset: with `init_from`."""
    unvalidated_epochs: PositiveInt | None = None
    """Takes the place of a default `epochs` where there are no validation rows to stop by."""
    largest_batch_size: PositiveInt | None = None
    """A default `batch_size` is doubled up to this, for as long as an epoch keeps 4,000 steps."""
    sparse_dropout: float | None = Field(None, ge=0, lt=1)
    """Takes the place of a default `model.dropout` on a log of under 50 training rows a user."""
    workers: PositiveInt | None = None
    """Training processes. Unset: the GPUs that the batch keeps busy, or else one on all cores."""
    min_workers: PositiveInt | None = None
    """Go on with as few as this when nodes are lost."""
    max_restarts: NonNegativeInt = 3
    """How often training restarts from its last checkpoint after losing a worker."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes GPUs where there are any."""
    cpus_per_worker: PositiveInt | None = None
    """Unset: an equal share of the cores."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of the dense layers in training. `auto` is bf16 where the hardware has it."""
    compile: bool | None = None
    """Whether to use `torch.compile`. Unset: when the run is long enough to repay it."""
    sharding: Literal["auto", "table_wise", "row_wise", "column_wise", "data_parallel"] = "auto"
    """`auto` leaves each table to TorchRec's planner."""
    cuda: CudaSettings = CudaSettings()
    """For GPUs only."""
    checkpoint_every: PositiveInt = 5000
    """Steps between checkpoints, beside those after each validation."""
