# Zigbee2MQTT, with its `mqtt.server` pointed here. Each device becomes a twin, under its friendly name.
# For names with a slash, such as kitchen/lamp, add a level to each filter and to the ids.
#
#   headrace test examples/zigbee2mqtt/tests.yaml
routes:
  - id: states
    subscribe: ["zigbee2mqtt/+"]
    target: twin
    twin:
      id: "urn:ngsi-ld:Device:{topic[1]}"
      flatten: true
      units: {temperature: CEL, humidity: P1, battery: P1, pressure: A97, power: WTT, energy: KWH}

  # Version 2 sends {"state": "online"}, and version 1 the bare word.
  - id: availability
    subscribe: ["zigbee2mqtt/+/availability"]
    pipeline:
      - script: 'if type_of(body) == "map" { #{online: body.state == "online"} } else { #{online: body == "online"} }'
    target: twin
    twin: {id: "urn:ngsi-ld:Device:{topic[1]}"}
