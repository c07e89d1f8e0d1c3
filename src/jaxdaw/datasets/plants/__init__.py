"""Reads the exports of a plant's historian, which have times and tags, but no episodes and no reward."""
