# Uplinks from The Things Stack, whose payload formatter has filled in `decoded_payload`. They come by a
# bridge to its MQTT server (docs/bridges.md), or by a webhook to /api/v1/publish/v3/webhook/up.
#
#   headrace test examples/things-stack/tests.yaml
routes:
  - id: uplinks
    subscribe: ["v3/+/devices/+/up", v3/webhook/up]
    target: twin
    twin:
      type: Sensor
      id: &id "urn:ngsi-ld:Sensor:{body.end_device_ids.application_ids.application_id}:{body.end_device_ids.device_id}"
      value: body.uplink_message.decoded_payload
      observedAt: body.received_at
      flatten: true
      units: {temperature: CEL, humidity: P1}
      location:
        latitude: body.uplink_message.locations.user.latitude
        longitude: body.uplink_message.locations.user.longitude

  - id: radio
    subscribe: ["v3/+/devices/+/up", v3/webhook/up]
    target: twin
    twin:
      type: Sensor
      id: *id
      observedAt: body.received_at
      properties:
        rssi: body.uplink_message.rx_metadata[0].rssi
        snr: body.uplink_message.rx_metadata[0].snr
        frequency: {value: body.uplink_message.settings.frequency, as: number, unit: HTZ} # sent as text
