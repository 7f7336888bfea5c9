# REWIND's Table 2 at the published sizes: each backbone with the forward style alone, and with the fused one.
# All six share the pitch VQ-VAE and the vocoder in runs/parts. docs/evaluation.md has the two commands.
base:
  train.parts: runs/parts
  protocol.corpus: [LibriTTS/test-clean, VCTK]
  protocol.targets: 4
  protocol.utterances: 2
runs:
  - {name: DiffVC, train.config: "diffvc,l40", train.model.network.speaker_encoder.fusion: &both [forward, cross_attention]}
  - {name: Diff-HierVC, train.config: "diff-hiervc,l40", train.model.network.speaker_encoder.fusion: *both}
  - {name: DDDM-VC, train.config: "paper,l40", train.model.network.speaker_encoder.fusion: *both}
