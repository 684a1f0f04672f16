tests:
  - name: a sensor's members become attributes
    input:
      - topic: zigbee2mqtt/cellar
        payload: {temperature: 11.4, humidity: 71.2, battery: 97, linkquality: 84, update: {state: idle}}
    expect:
      - entity:
          id: "urn:ngsi-ld:Device:cellar"
          temperature: {value: 11.4, unitCode: CEL}
          update_state: {value: idle}

  - name: a lamp's colour is flattened
    input:
      - {topic: zigbee2mqtt/lamp, payload: {state: "ON", brightness: 180, color: {x: 0.46, "y": 0.41}}}
      - {topic: zigbee2mqtt/lamp/set, payload: {state: "OFF"}}
      - {topic: zigbee2mqtt/bridge/state, payload: {state: online}}
    expect:
      - entity: {state: {value: "ON"}, color_x: {value: 0.46}}

  - name: availability is read in both of its forms
    input:
      - {topic: zigbee2mqtt/lamp/availability, payload: {state: online}}
      - {topic: zigbee2mqtt/lamp/availability, text: offline}
    expect:
      - entity: {id: "urn:ngsi-ld:Device:lamp", online: {value: true}}
      - entity: {id: "urn:ngsi-ld:Device:lamp", online: {value: false}}
