# An overlay that gives any preset the paper's vocoder:
# --config configs/compact.yaml --config configs/hifigan.yaml
stages:
  vocoder:
    model:
      network: {class_path: HiFiGAN}
      discriminator: {width: 32}
      resolutions: [[1280, 320, 80]]
      energy_score: false
      mel_weight: 45.0
      optimisation:
        lr: 2.0e-4
        betas: [0.8, 0.99]
        weight_decay: 0.01
        muon: false
        warmup_steps: 0
        decay_share: 1.0
        final_lr_ratio: 0.88
        clip_norm: null
        ema_decay: 0.999
    data:
      cropping: {frames: 32, sample_rate: 16000}
    trainer: {max_steps: 1000000, val_check_interval: 5000}
