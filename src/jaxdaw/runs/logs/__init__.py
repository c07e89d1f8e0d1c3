"""What a run writes about itself: tables, curves, the summary and trackers."""
