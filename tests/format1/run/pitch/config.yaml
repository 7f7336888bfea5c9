seed: 0
checkpoint_every: 1000
wandb:
  project: dddmvc
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: 32-true
  fast_dev_run: false
  max_epochs: -1
  max_steps: 2
  overfit_batches: 0.0
  val_check_interval: 2
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  inference_mode: true
  use_distributed_sampler: false
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
model:
  network:
    class_path: dddmvc.networks.PitchVQVAE
    init_args:
      codes: 20
      width: 2
      latent_width: 2
  optimisation:
    lr: 0.002
    betas:
    - 0.8
    - 0.99
    weight_decay: 0.01
    muon: false
    warmup_steps: 50
    decay_share: 1.0
    final_lr_ratio: 0.02
    clip_norm: 1.0
    ema_decay: 0.9
  commitment: 0.02
data:
  root: speech
  features:
    encoder: encoder
    block: 1
    pitch_tracker: swiftf0
  cropping:
    frames: 52
    reference_frames: 0
    content: false
    variants: 0
    disguise: 0.0
    balance_speakers: false
    pitch_statistics: utterance
  cache: cache
  batch_size: 2
  workers: 0
  validation_speakers: 12
  validation_batches: 1
init: null
