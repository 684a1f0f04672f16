"""Namespaces are divided among several brokers. The first, the home broker, also has all that is global.

Every broker knows every namespace by name, so that handshakes read alike everywhere. One that belongs to
another broker stays empty: its connections and requests are redirected, and its messages are relayed.
"""
