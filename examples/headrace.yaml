# The main job. Each reading, with its quality, updates its device's twin and that twin's history.
# Those that are not BAD or STALE count in a one-minute window that is archived as Parquet.
#
#   headrace serve -c examples/headrace.yaml
#   headrace replay readings.csv --device pump-1
device: gateway-1
routes:
  - id: live
    subscribe: ["ecv1/+/+/+/data/#"]
    target: twin
    twin: {type: Pump, id: "urn:ngsi-ld:Pump:{identity.device}"}
  - id: per-minute
    subscribe: ["ecv1/+/+/+/data/#"]
    pipeline:
      - aggregate: {window: 60s, time: event, fn: [avg, max, count]}
    target: stream:archive
streams:
  - name: archive
    sink: {type: file, format: parquet, dir: archive}
