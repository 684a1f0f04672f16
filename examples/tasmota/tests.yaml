tests:
  - name: a plug's readings have its local time
    input:
      - topic: tele/washer/SENSOR
        payload:
          Time: "2025-07-01T14:00:00"
          ENERGY: {TotalStartTime: "2024-02-01T09:12:40", Total: 88.214, Power: 412, Voltage: 231, Current: 1.84}
    expect:
      - entity:
          id: "urn:ngsi-ld:Device:washer"
          ENERGY_Power: {value: 412, unitCode: WTT, observedAt: "2025-07-01T12:00:00Z"}

  - name: a probe that fails leaves the others be
    input:
      - topic: tele/tank/SENSOR
        text: '{"Time":"2025-01-01T14:00:00","DS18B20-1":{"Id":"0316A2794A11","Temperature":48.5},"AM2301":{"Temperature":nan,"Humidity":nan},"TempUnit":"C"}'
    expect:
      - entity:
          DS18B20_1_Temperature: {value: 48.5, unitCode: CEL, observedAt: "2025-01-01T13:00:00Z"}
          AM2301_Temperature: {quality: BAD}

  - name: the relay and the last will are numbers
    input:
      - {topic: stat/washer/POWER, text: "ON"}
      - {topic: tele/washer/STATE, payload: {Time: "2025-07-01T14:05:00", POWER: "OFF", Wifi: {RSSI: 76}}}
      - {topic: tele/washer/LWT, text: Offline}
    expect:
      - entity: {id: "urn:ngsi-ld:Device:washer", POWER: {value: 1}}
      - entity: {POWER: {value: 0}, Wifi_RSSI: {value: 76}}
      - entity: {LWT: {value: 0}}

  - name: Fahrenheit becomes Celsius
    input:
      - topic: tele/attic/SENSOR
        text: '{"Time":"2025-01-01T14:00:00","AM2301":{"Temperature":70.7,"Humidity":40},"DS18B20":{"Temperature":nan},"TempUnit":"F"}'
    expect:
      - entity: {AM2301_Temperature: {value: 21.5, unitCode: CEL}, AM2301_Humidity: {value: 40}}

  - name: a device that has lost its clock still updates its twin, and so does a second relay
    input:
      - {topic: stat/strip/POWER2, text: "ON"}
      - {topic: tele/strip/STATE, payload: {Time: "1970-01-01T00:00:12", POWER2: "OFF"}}
    expect:
      - entity: {POWER2: {value: 1}}
      - entity: {POWER2: {value: 0}}
