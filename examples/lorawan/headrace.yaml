# Uplinks from a LoRaWAN network server, in the shape of ChirpStack 4's MQTT integration. Each sensor
# becomes a twin, and a change to the twin's reportSeconds goes down as a downlink.
#
#   headrace test examples/lorawan/tests.yaml
#   headrace serve -c examples/lorawan/headrace.yaml
#   curl localhost:9090/ngsi-ld/v1/subscriptions --json @examples/lorawan/subscription.json
#   curl localhost:9090/ngsi-ld/v1/entities/urn:ngsi-ld:Sensor:70b3d57ed0000001/attrs --json '{"reportSeconds": 600}'
routes:
  - id: uplinks
    subscribe: ["application/+/device/+/event/up"]
    pipeline:
      - dedupe: {by: body.deduplicationId}
      - python: frames:uplink
    target: twin
    twin:
      type: Sensor
      id: "urn:ngsi-ld:Sensor:{topic[3]}"
      observedAt: body.time
      units: {temperature: CEL, humidity: P1}

  - id: downlinks
    subscribe: [twins/sensors]
    pipeline:
      - python: frames:downlinks
    target: local
