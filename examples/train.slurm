#!/usr/bin/env bash
# Two nodes of four L40s. Submit from the checkout: sbatch examples/train.slurm /data/LibriTTS
# The same command resumes, so a job that is pre-empted or submitted again goes on from its checkpoint.
#SBATCH --job-name=dddmvc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=9
#SBATCH --mem=128G
#SBATCH --time=3-00:00:00
#SBATCH --requeue
set -euo pipefail

# runs/ must be on a file system that all nodes share.
srun --kill-on-bad-exit .venv/bin/python train.py fit \
    --config configs/paper.yaml --config configs/l40.yaml \
    --data.root "$1" \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
