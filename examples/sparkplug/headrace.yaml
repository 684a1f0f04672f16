# Sparkplug B edge nodes, as twins. Each node and each of its devices becomes one entity, such as
# urn:ngsi-ld:Equipment:Plant:Line1:Pump, with a Property for each metric. When a node dies, the
# Properties keep their values and their quality becomes STALE. A change to a twin's speedTarget
# goes down as a command.
#
#   headrace serve -c examples/sparkplug/headrace.yaml
#   curl localhost:9090/ngsi-ld/v1/subscriptions --json @examples/sparkplug/subscription.json
#   curl localhost:9090/ngsi-ld/v1/entities/urn:ngsi-ld:Equipment:Plant:Line1:Pump/attrs --json '{"speedTarget": 90}'
routes:
  - id: sparkplug
    subscribe: ["spBv1.0/#"]
    pipeline:
      - sparkplug: {rebirth: onGap}
    target: twin
    twin: {type: Equipment, id: "urn:ngsi-ld:Equipment:{identity.device}"}

  - id: commands
    subscribe: [twins/equipment]
    pipeline:
      - split: {path: body.body.data}
      - script: |
          let parts = body.id.split(":");
          if parts.len() == 6 {
            #{group: parts[3], node: parts[4], device: parts[5], metrics: #{speed: body.speedTarget}}
          }
      - sparkplugCommand: {metrics: body.metrics, types: {speed: Float}}
    target: local
    publish: {topic: "spBv1.0/{body.group}/DCMD/{body.node}/{body.device}", qos: atMostOnce}
