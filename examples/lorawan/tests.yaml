tests:
  - name: an uplink counts once, however often it is delivered
    input:
      - &uplink
        topic: application/greenhouse/device/70b3d57ed0000001/event/up
        payload:
          deduplicationId: 6f1c0b52-8d0e-4c55-9a41-2f6d1e7b3a90
          time: "2026-01-01T00:00:00+00:00"
          deviceInfo: {applicationId: greenhouse, devEui: "70b3d57ed0000001"}
          fCnt: 7
          fPort: 2
          data: CGY3
          rxInfo: [{rssi: -97, snr: 4.5}, {rssi: -71, snr: 9}]
      - *uplink
    expect:
      - entity:
          id: "urn:ngsi-ld:Sensor:70b3d57ed0000001"
          temperature: {value: 21.5, unitCode: CEL}
          humidity: {value: 55}
          rssi: {value: -71}

  - name: a wanted interval becomes a downlink
    input:
      - topic: twins/sensors
        payload:
          metadata: {}
          body:
            data: [{id: "urn:ngsi-ld:Sensor:70b3d57ed0000001", application: greenhouse, reportSeconds: 600}]
    expect:
      - topic: application/greenhouse/device/70b3d57ed0000001/command/down
        payload: {devEui: "70b3d57ed0000001", fPort: 10, data: Alg=}
