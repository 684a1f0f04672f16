tests:
  - name: a status notification is flattened, and an event is left out
    input:
      - topic: shellyplus1pm-a8032ab12345/events/rpc
        payload:
          src: shellyplus1pm-a8032ab12345
          dst: shellyplus1pm-a8032ab12345/events
          method: NotifyStatus
          params:
            ts: 1735732800.25
            "switch:0": {id: 0, output: true, apower: 61.3, aenergy: {total: 1520.4, by_minute: [810.2, 995.1, 990.7]}}
      - topic: shellyplus1pm-a8032ab12345/events/rpc
        payload:
          method: NotifyEvent
          params: {ts: 1735732801.5, events: [{component: "input:0", id: 0, event: single_push}]}
      - {topic: shellyplus1pm-a8032ab12345/online, text: "false"}
    expect:
      - entity:
          id: "urn:ngsi-ld:Device:shellyplus1pm-a8032ab12345"
          switch_0_output: {value: true}
          switch_0_apower: {value: 61.3, unitCode: WTT, observedAt: "2025-01-01T12:00:00.250Z"}
          switch_0_aenergy_total: {value: 1520.4, unitCode: WHR}
      - entity: {online: {value: false}}

  - name: the first generation's bare values are read
    input:
      - {topic: shellies/shelly1pm-B929CC/relay/0, text: "on"}
      - {topic: shellies/shelly1pm-B929CC/relay/0/power, text: "18.25"}
    expect:
      - entity: {id: "urn:ngsi-ld:Device:shelly1pm-B929CC", relay_0: {value: 1}}
      - entity: {relay_0_power: {value: 18.25, unitCode: WTT}}

  - name: a device that has lost its clock still updates its twin
    input:
      - {topic: plug/events/rpc, payload: {method: NotifyStatus, params: {ts: 1735689600, "switch:0": {output: true}}}}
      - {topic: plug/events/rpc, payload: {method: NotifyFullStatus, params: {ts: 0.82, "switch:0": {output: false}}}}
    expect:
      - entity: {switch_0_output: {value: true}}
      - entity: {switch_0_output: {value: false}}

  - name: a relay that trips is off
    input:
      - {topic: shellies/shelly1pm-B929CC/relay/0, text: overpower}
    expect:
      - entity: {relay_0: {value: 0}}
