# Tasmota, with its default full topic, %prefix%/%topic%/. Each device becomes a twin.
#
#   headrace test examples/tasmota/tests.yaml
routes:
  - id: telemetry
    subscribe: &topics ["tele/+/SENSOR", "tele/+/STATE"]
    pipeline:
      - filter: {script: '!body.Time.starts_with("1970")'}
      - &celsius # a device with SetOption8 sends Fahrenheit
        script: |
          let converted = body;
          if body.TempUnit == "F" {
            converted.TempUnit = "C";
            for sensor in body.keys() {
              if type_of(body[sensor]) != "map" { continue; }
              for name in ["Temperature", "DewPoint"] {
                let degrees = body[sensor][name];
                if degrees != () { converted[sensor][name] = ((degrees - 32.0) / 0.018).round() / 100.0; }
              }
            }
          }
          converted
    target: twin
    twin: &twin
      id: "urn:ngsi-ld:Device:{topic[1]}"
      flatten: arrays # a meter with several channels sends "Power": [12, 40]
      # Tasmota sends its local time, with no offset. Set your devices' zone here. A device
      # follows summer time only with `Timezone 99`; otherwise give its fixed zone, as in Etc/GMT-1 for +01:00.
      observedAt: body.Time
      timezone: Europe/Berlin
      as: {POWER: number, POWER1: number, POWER2: number, POWER3: number, POWER4: number}
      units:
        ENERGY_Power: WTT
        ENERGY_Voltage: VLT
        ENERGY_Current: AMP
        ENERGY_Total: KWH
        "*_Temperature": CEL
        "*_Humidity": P1

  # A device that has reached no time server counts from 1970. Its readings are dated by their arrival.
  - id: telemetry-without-clock
    subscribe: *topics
    pipeline:
      - filter: {script: 'body.Time.starts_with("1970")'}
      - *celsius
    target: twin
    twin: {<<: *twin, observedAt: null, timezone: null}

  # ON and OFF become 1 and 0, so that they can be charted. So do Online and Offline.
  - id: states
    subscribe: ["stat/+/POWER", "stat/+/POWER1", "stat/+/POWER2", "stat/+/POWER3", "stat/+/POWER4", "tele/+/LWT"]
    target: twin
    twin: {id: "urn:ngsi-ld:Device:{topic[1]}", as: number}
