# DiffVC for one CPU core. All that it knows of a voice is S, as in the papers.
parts: compact
data:
  features: {encoder: openai/whisper-base, block: 5, pitch_tracker: swiftf0}
  validation_speakers: 12
  batch_size: 32
  cropping:
    frames: 96
    reference_frames: 128
    content: true
    warp: 0.7
    balance_speakers: true
    pitch_statistics: utterance

stages:
  diffvc:
    model:
      network:
        speaker_encoder: {width: 96, attention_layers: 1, fusion: cross_attention, dropout: 0.0}
        average_voice: {class_path: RegressedVoice}
        denoiser:
          class_path: ConvDenoiser
          init_args: {width: 192, blocks: 6, style_width: 96, content_width: 512, style_only: true}
        preconditioned: true
        temperature: 0.3
      optimisation:
        lr: 4.0e-3
        betas: [0.9, 0.99]
        muon: true
        warmup_steps: 50
        decay_share: 0.7
        final_lr_ratio: 0.02
        clip_norm: 2.0
        ema_decay: 0.99
    trainer: {max_steps: 1400, val_check_interval: 700}
