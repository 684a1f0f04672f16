"""The protocols that clients speak. Each is a codec and a session, free of sockets."""
