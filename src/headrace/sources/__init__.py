"""Sources fetch readings from devices that do not publish: OPC UA servers and Modbus devices."""
