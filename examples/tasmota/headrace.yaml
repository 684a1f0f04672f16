# Tasmota, with its default full topic, %prefix%/%topic%/. Each device becomes a twin.
#
#   headrace test examples/tasmota/tests.yaml
routes:
  - id: telemetry
    subscribe: ["tele/+/SENSOR", "tele/+/STATE"]
    target: twin
    twin:
      id: "urn:ngsi-ld:Device:{topic[1]}"
      flatten: arrays # a meter with several channels sends "Power": [12, 40]
      # Tasmota sends its local time, with no offset. Set your devices' zone here.
      observedAt: body.Time
      timezone: Europe/Berlin
      as: {POWER: number}
      units:
        ENERGY_Power: WTT
        ENERGY_Voltage: VLT
        ENERGY_Current: AMP
        ENERGY_Total: KWH
        "*_Temperature": CEL # FAH, with SetOption8
        "*_Humidity": P1

  # ON and OFF become 1 and 0, so that they can be charted. So do Online and Offline.
  - id: states
    subscribe: ["stat/+/POWER", "tele/+/LWT"]
    target: twin
    twin: {id: "urn:ngsi-ld:Device:{topic[1]}", as: number}
