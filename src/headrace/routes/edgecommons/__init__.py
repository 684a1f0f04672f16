"""What the edgecommons processor has on its bus: topics, envelopes, announcements and commands."""
