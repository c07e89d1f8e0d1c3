"""Atari games on the real emulator."""
