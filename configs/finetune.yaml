# An overlay for fine-tuning on a few speakers, briefly and gently:
# --config compact --config finetune --init compact --data.root DIR --output runs/NAME
stages:
  vocoder: &gentle
    model:
      optimisation: {lr: 2.0e-4, warmup_steps: 20, decay_share: 0.5, ema_decay: 0.99}
    data: {validation_speakers: 0}  # Every one of them is wanted.
    trainer: {max_steps: 500, val_check_interval: 100}
    checkpoint_every: 100
  backbone: *gentle
