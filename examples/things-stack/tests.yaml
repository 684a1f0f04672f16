tests:
  - name: an uplink gives its values and its place
    route: uplinks
    input:
      - &uplink
        topic: v3/orchard@ttn/devices/probe-7/up
        payload:
          end_device_ids: {device_id: probe-7, application_ids: {application_id: orchard}, dev_eui: 70B3D57ED0000007}
          received_at: "2025-05-04T06:30:12.123456789Z"
          uplink_message:
            f_port: 2
            f_cnt: 311
            frm_payload: AH0+
            decoded_payload: {temperature: 12.5, soil: {moisture: 31}}
            rx_metadata: [{gateway_ids: {gateway_id: barn}, rssi: -88, channel_rssi: -88, snr: 7.25}]
            settings: {data_rate: {lora: {bandwidth: 125000, spreading_factor: 7}}, frequency: "868300000"}
            locations: {user: {latitude: 47.66, longitude: 9.17, source: SOURCE_REGISTRY}}
    expect:
      - entity:
          id: "urn:ngsi-ld:Sensor:orchard:probe-7"
          temperature: {value: 12.5, unitCode: CEL, observedAt: "2025-05-04T06:30:12.123456Z"}
          soil_moisture: {value: 31}
          location: {value: {coordinates: [9.17, 47.66]}}

  - name: the frequency is a number
    route: radio
    input: [*uplink]
    expect:
      - entity: {rssi: {value: -88}, frequency: {value: 868300000, unitCode: HTZ}}
