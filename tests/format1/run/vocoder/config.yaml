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
    class_path: dddmvc.networks.HarmonicNoiseVocoder
    init_args:
      input_width: 80
      width: 4
      blocks: 1
      bands: 64
      postfilter: 0.0
  optimisation:
    lr: 0.002
    betas:
    - 0.9
    - 0.99
    weight_decay: 0.02
    muon: true
    warmup_steps: 100
    decay_share: 0.6
    final_lr_ratio: 0.02
    clip_norm: 2.0
    ema_decay: 0.995
  frames: mel
  resolutions:
  - - 256
    - 64
    - 32
  - - 512
    - 128
    - 64
  - - 1024
    - 256
    - 128
  mel_weight: 1.0
data:
  root: speech
  features:
    encoder: encoder
    block: 1
    pitch_tracker: swiftf0
  cropping:
    frames: 56
    reference_frames: 0
    content: false
    variants: 0
    disguise: 0.0
    balance_speakers: true
    pitch_statistics: speaker
  cache: cache
  batch_size: 2
  workers: 0
  validation_speakers: 12
  validation_batches: 1
init: null
