"""The stream processor: routes take messages from the broker, through stages, to a target."""
