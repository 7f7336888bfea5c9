# What time reversal keeps: words go, the voice stays. Read "To source" as the similarity to the original.
base:
  system: Reversal
runs:
  - system.milliseconds: [10, 20, 50, 100, 200, 500]
  - name: whole utterance
