"""MQTT 3.1, 3.1.1 and 5.0: the codec, the server's sessions, a client, and bridges to other brokers."""
