"""`headrace processor` as a component of AWS IoT Greengrass. These modules need `headrace[greengrass]`."""
