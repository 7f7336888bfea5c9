#!/usr/bin/env bash
# Two nodes of four L40s. Submit from the checkout: sbatch examples/train.slurm /data/LibriTTS
# Five minutes before its time limit the job saves and requeues itself, until the run is finished.
#SBATCH --job-name=dddmvc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=9
#SBATCH --mem=128G
#SBATCH --time=3-00:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# runs/ must be on a file system that all nodes share.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" .venv/bin/python train.py fit \
    --config configs/paper.yaml --config configs/l40.yaml \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" \
    --data.root "$@" &
training=$!

wait "$training"
status=$?
if $out_of_time; then
    wait "$training" || scontrol requeue "$SLURM_JOB_ID"  # The signal cut the first wait short.
else
    exit "$status"
fi
