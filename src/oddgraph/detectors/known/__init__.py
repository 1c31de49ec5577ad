"""Learns from known labels, on top of any detector's label-free ranking. Start at `learner`."""
