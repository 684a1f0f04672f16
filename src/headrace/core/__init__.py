"""What every part shares: time, the output gate, settings and traces."""
