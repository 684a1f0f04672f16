tests:
  - name: each tag of a batch reaches its own machine
    input:
      - topic: iotgateway
        payload:
          timestamp: 1767225600500
          values:
            - {id: Line1.Mixer.Speed, v: 72.5, q: true, t: 1767225600000}
            - {id: Line1.Oven.Door, v: false, q: false, t: 1767225600000}
            - {id: _System._Time_Second, v: 7, q: true, t: 1767225600000}
    expect:
      - entity: {id: "urn:ngsi-ld:Machine:Line1.Mixer", Speed: {value: 72.5, quality: GOOD}}
      - entity: {id: "urn:ngsi-ld:Machine:Line1.Oven", Door: {value: false, quality: BAD}}
      - entity: {id: "urn:ngsi-ld:Machine:_System", Time_Second__7679199d: {value: 7, quality: GOOD}}

  - name: a wanted speed becomes a write
    input:
      - topic: twins/machines
        payload:
          metadata: {}
          body: {data: [{id: "urn:ngsi-ld:Machine:Line1.Mixer", type: Machine, speedTarget: 90}]}
    expect:
      - {topic: iotgateway/write, payload: [{id: Line1.Mixer.Speed, v: 90}]}
