"""Trains a model on the tasks of `unirun.yaml`, which `unirun init` writes."""

from trl import GRPOConfig, GRPOTrainer

import unirun.trl

with unirun.serve("unirun.yaml") as client:
    GRPOTrainer(
        model="Qwen/Qwen3-0.6B",
        args=GRPOConfig("checkpoints", max_completion_length=4096),
        train_dataset=unirun.trl.dataset(client),
        environment_factory=unirun.trl.environment_factory(client),
        reward_funcs=unirun.trl.reward_funcs(client),
    ).train()
