# REWIND's Table 2 on the small backbones: the forward style alone against the fused one, then other fusions.
base:
  train.data.recordings_per_speaker: 8
runs:
  - train.config: [small-dddm, small-diffvc, small-diff-hiervc]
    train.model.network.speaker_encoder.fusion: [forward, cross_attention]
    seed: [0, 1, 2]
  - train.config: small-dddm
    train.model.network.speaker_encoder.fusion: reversed
  - train.config: small-dddm
    train.model.network.speaker_encoder.fusion: fixed
    train.model.network.speaker_encoder.alpha: [0.25, 0.5, 0.75]
  - {name: forward twice, train.config: small-dddm, train.model.network.speaker_encoder.time_reversal: false, seed: [0, 1, 2]}
  - name: causal
    train.config: small-dddm
    train.model.network.speaker_encoder.causal: true
    train.model.network.speaker_encoder.fusion: [forward, cross_attention]
    seed: [0, 1, 2]
  - name: causal, forward twice
    train.config: small-dddm
    train.model.network.speaker_encoder.causal: true
    train.model.network.speaker_encoder.time_reversal: false
    seed: [0, 1, 2]
