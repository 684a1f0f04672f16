// The body of Node-RED's function node in route_rows.py.
const { identity, body } = msg.payload;
if (!body.samples.every((sample) => sample.quality === "GOOD")) return null;
const device = identity.hier[identity.hier.length - 1].value;
const key = `${device}/${body.signal.id}`;
const open = context.get("open");
const closed = [];
for (const { value, sourceTs } of body.samples) {
  const startMs = Math.floor(Date.parse(sourceTs) / 10000) * 10000;
  let window = open.get(key);
  if (window?.startMs !== startMs) {
    if (window) {
      const agg = { avg: window.sum / window.count, max: window.max, count: window.count };
      const result = { signal: body.signal, agg, window: { startMs: window.startMs } };
      closed.push({ topic: `windows/${device}`, payload: { body: result } });
    }
    open.set(key, (window = { startMs, sum: 0, max: value, count: 0 }));
  }
  window.sum += value;
  window.count += 1;
  if (value > window.max) window.max = value;
}
return closed.length ? [closed] : null;
