"""The OPC UA client. Only `config` may be imported without the `opcua` extra."""
