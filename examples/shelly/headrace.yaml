# Shelly devices, with their default topics. Each becomes a twin.
#
#   headrace test examples/shelly/tests.yaml
routes:
  # Generation 2 and later, with "RPC status notifications over MQTT" on.
  - id: notifications
    subscribe: ["+/events/rpc"]
    pipeline:
      - &statuses {filter: {field: body.method, op: contains, value: Status}} # NotifyStatus and NotifyFullStatus
      - filter: {field: body.params.ts, op: ge, value: 1000000000}
    target: twin
    twin: &twin
      id: "urn:ngsi-ld:Device:{topic[0]}"
      value: body.params
      observedAt: body.params.ts
      flatten: true
      units: {"*_apower": WTT, "*_voltage": VLT, "*_current": AMP, "*_aenergy_total": WHR, "*_tC": CEL}

  # Until a device has reached a time server, `ts` is no date. Its readings are dated by their arrival.
  - id: notifications-without-clock
    subscribe: ["+/events/rpc"]
    pipeline:
      - *statuses
      - filter: {script: 'body.params.ts == () || body.params.ts < 1000000000'}
    target: twin
    twin: {<<: *twin, observedAt: null}

  - id: online
    subscribe: ["+/online"]
    target: twin
    twin: {id: "urn:ngsi-ld:Device:{topic[0]}"}

  # Generation 1 sends one bare value on each topic.
  - id: relays
    subscribe: ["shellies/+/relay/+"]
    decode: text
    pipeline:
      - script: 'if body == "overpower" { "off" } else { body }' # the relay has switched itself off
    target: twin
    twin: {id: "urn:ngsi-ld:Device:{topic[1]}", attribute: "relay_{topic[3]}", as: number}

  - id: power
    subscribe: ["shellies/+/relay/+/power"]
    target: twin
    twin: {id: "urn:ngsi-ld:Device:{topic[1]}", attribute: "relay_{topic[3]}_power", unit: WTT}
