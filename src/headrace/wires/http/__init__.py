"""HTTP/1.1 and WebSockets: a fourth wire, behind the same output gate."""
