"""A blind MUSHRA-style test of naturalness and similarity, made from an evaluation's audio."""
