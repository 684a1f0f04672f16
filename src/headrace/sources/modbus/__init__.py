"""The Modbus client. Only `config` and `registers` may be imported without the `modbus` extra."""
