#!/bin/sh
# Runs one shard of unirun.yaml on a node that can't reach a registry. See docs/images.md.
# The arguments are passed to `unirun run`.
#SBATCH --job-name=unirun
set -eu

# The store must be on the node's own disk.
export UNIRUN_IMAGE_STORE="${TMPDIR:-/tmp}/unirun-images-$(id -u)"
shard=$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}

unirun images import images --config unirun.yaml --shard "$shard"
exec unirun run --config unirun.yaml --shard "$shard" --out "runs/slurm/$SLURM_ARRAY_TASK_ID" \
    --set sandbox.provider=native --set sandbox.sandbox_kwargs.pull_policy=never "$@"
