"""Clients' connections, carried from the node that accepted them to the broker, many on one channel."""
