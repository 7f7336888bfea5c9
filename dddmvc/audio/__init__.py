"""Decoding, levelling and writing audio, and the frame arithmetic everything else shares."""
