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
    class_path: dddmvc.model.DDDM
    init_args:
      speaker_encoder:
        class_path: dddmvc.networks.SpeakerEncoder
        init_args:
          width: 8
          attention_layers: 1
          fusion: cross_attention
          alpha: 0.5
          dropout: 0.0
      source_prior:
        class_path: dddmvc.networks.ConvSourcePrior
        init_args:
          codes: 20
          width: 8
          blocks: 1
          style_width: 8
      filter_prior:
        class_path: dddmvc.networks.ConvFilterPrior
        init_args:
          content_width: 8
          width: 8
          blocks: 2
          attend_before:
          - 1
          style_width: 8
      source_denoiser:
        class_path: dddmvc.networks.ConvDenoiser
        init_args:
          width: 8
          blocks: 1
          attend_before:
          - 1
          style_width: 8
      filter_denoiser:
        class_path: dddmvc.networks.ConvDenoiser
        init_args:
          width: 8
          blocks: 1
          attend_before:
          - 1
          style_width: 8
      calibration:
        class_path: dddmvc.networks.Calibration
        init_args:
          prior_widths:
          - 8
          - 8
          width: 8
          trust: 4.0
      preconditioned: true
      steps: 6
      sampler: ml
      temperature: 0.6
      guidance: 0.7
      pause_db: 8.0
  parts: run/model
  optimisation:
    lr: 0.002
    betas:
    - 0.9
    - 0.99
    weight_decay: 0.05
    muon: true
    warmup_steps: 100
    decay_share: 0.75
    final_lr_ratio: 0.02
    clip_norm: 2.0
    ema_decay: 0.998
  mixup: 0.15
  calibrate_every: 2
data:
  root: speech
  features:
    encoder: encoder
    block: 1
    pitch_tracker: swiftf0
  cropping:
    frames: 24
    reference_frames: 24
    content: true
    variants: 0
    disguise: 0.75
    balance_speakers: true
    pitch_statistics: utterance
  cache: cache
  batch_size: 2
  workers: 0
  validation_speakers: 12
  validation_batches: 1
init: null
