# Diff-HierVC for one CPU core. All that it knows of a voice is S, as in the papers.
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
  diff-hiervc:
    model:
      network:
        speaker_encoder: {width: 96, attention_layers: 1, fusion: cross_attention, dropout: 0.0}
        diff_pitch: {width: 32, layers: 2, denoiser_width: 16, denoiser_layers: 6, style_width: 96, preconditioned: true, steps: 10}
        diff_voice:
          width: 112
          layers: 3
          style_width: 96
          denoiser:
            class_path: ConvDenoiser
            init_args: {width: 128, blocks: 3, style_width: 96, style_only: true}
        normalise_content: true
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
