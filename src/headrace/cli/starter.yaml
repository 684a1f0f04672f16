# `headrace check headrace.yaml` tests this file, and SIGHUP makes a running server read it again.
# `headrace config reference` lists every key.

# The server listens on loopback only. For other machines, add users (`headrace user --help`), and then:
# mqtt: 0.0.0.0:1883
# http: 0.0.0.0:9090

routes:
  # Signal updates, as `headrace replay` and edgecommons adapters send them.
  # Each device gets a twin, with one attribute and its history for each signal.
  # A sensor that fails shows there with the quality BAD.
  - id: live
    subscribe: ["ecv1/+/+/+/data/#"]
    target: twin
    twin: {type: Device, id: "urn:ngsi-ld:Device:{identity.device}"}

  # Plain JSON, such as {"temperature": 21.5} on sensors/boiler: one attribute for each key.
  # {"ENERGY": {"Power": 12}} gives ENERGY_Power, and [{"ts": 1700000000000, "values": {"t": 1}}]
  # gives each reading its own time.
  - id: sensors
    subscribe: ["sensors/+"]
    decode: readings
    target: twin
    twin: {type: Sensor, id: "urn:ngsi-ld:Sensor:{topic[1]}", flatten: true}

  # Line protocol, as Telegraf and InfluxDB's clients send it to /write or /api/v2/write.
  # Each measurement and tag set gets a twin, with one attribute for each field.
  # q=tags[host]=="a" selects by a tag.
  - id: influx
    subscribe: ["influx/+/+"]
    decode: influx
    target: twin
    twin: {type: Measurement, flatten: true, tags: true}

  # One row a minute for each device and signal, by the readings' own time.
  # BAD and STALE samples are left out, and counted.
  - id: per-minute
    subscribe: ["ecv1/+/+/+/data/#"]
    pipeline:
      - aggregate: {window: 60s, time: event, fn: [avg, min, max, count]}
    target: stream:archive

streams:
  # Parquet files in headrace-data/archive. One is finished every ten minutes, and at a clean stop.
  - name: archive
    sink: {type: file, format: parquet, dir: archive}

logging:
  level: info
  format: plain # or json
