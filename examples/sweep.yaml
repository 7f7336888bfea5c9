# wandb sweep examples/sweep.yaml
# DATA=/data/speech wandb agent ENTITY/dddmvc/SWEEP_ID
project: dddmvc
method: bayes
metric: {name: val/prior, goal: minimize}
parameters:
  model.optimisation.lr: {distribution: log_uniform_values, min: 0.0005, max: 0.008}
  model.network.speaker_encoder.fusion: {values: [forward, learned, cross_attention]}
  data.cropping.warp: {values: [0.0, 0.35, 0.7]}
program: train.py
command:
  - bash
  - -c
  - python train.py fit --config compact --parts compact --data.root "$DATA" --output "runs/sweep/$WANDB_RUN_ID" "$@"
  - sweep
  - ${args}
