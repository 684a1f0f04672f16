# A Kepware-style gateway, which publishes batches of tags and takes writes on one topic. Each
# channel.device becomes a twin, and a change to the twin's speedTarget goes down as a write.
#
#   headrace test examples/kepware/tests.yaml
#   headrace serve -c examples/kepware/headrace.yaml
#   curl localhost:9090/ngsi-ld/v1/subscriptions --json @examples/kepware/subscription.json
#   curl localhost:9090/ngsi-ld/v1/entities/urn:ngsi-ld:Machine:Line1.Mixer/attrs --json '{"speedTarget": 90}'
routes:
  - id: tags
    subscribe: [iotgateway]
    pipeline:
      - split: {path: body.values}
      # A system tag, such as _System._Time_Second, has no device between its channel and its name.
      - script: |
          let parts = body.id.split(".", 3);
          let name = parts.pop();
          #{
            machine: if parts.len() == 2 { `${parts[0]}.${parts[1]}` } else { parts.get(0) ?? "gateway" },
            signal: #{id: name},
            samples: [#{value: body.v, quality: body.q, sourceTsMs: body.t}],
          }
    target: twin
    twin: {type: Machine, id: "urn:ngsi-ld:Machine:{body.machine}"}

  # The wanted speed and the reported one are two Properties, so a reading never causes a write.
  - id: writes
    subscribe: [twins/machines]
    pipeline:
      - script: |
          body.body.data.map(|twin| #{id: `${twin.id - "urn:ngsi-ld:Machine:"}.Speed`, v: twin.speedTarget})
    target: local
    publish: {topic: iotgateway/write}
