# How the forward and reversed styles are fused. Every run has the same small budget.
base:
  train.config: compact,experiments/budget/short
  train.parts: compact
  protocol.limit: 10
runs:
  - {name: forward, train.model.network.speaker_encoder.fusion: forward, seed: [0, 1, 2]}
  - {name: reversed, train.model.network.speaker_encoder.fusion: reversed}
  - name: fixed
    train.model.network.speaker_encoder.fusion: fixed
    train.model.network.speaker_encoder.alpha: [0.25, 0.5, 0.75]
  - {name: learned, train.model.network.speaker_encoder.fusion: learned}
  - {name: cross-attention, seed: [0, 1, 2]}
