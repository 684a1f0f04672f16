# Sparkplug B edge nodes, as twins. Each node and each of its devices becomes one entity, such as
# urn:ngsi-ld:Equipment:Plant:Line1:Pump, with a Property for each metric. When a node dies, the
# Properties keep their values and their quality becomes STALE.
#
#   headrace serve -c examples/sparkplug/headrace.yaml
routes:
  - id: sparkplug
    subscribe: ["spBv1.0/#"]
    pipeline:
      - sparkplug: {rebirth: onGap}
    target: twin
    twin: {type: Equipment, id: "urn:ngsi-ld:Equipment:{identity.device}"}
