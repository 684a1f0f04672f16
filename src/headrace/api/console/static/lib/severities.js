// The severities of alarms, the worst first.
const TONES = { critical: "bad", major: "bad", minor: "warn", warning: "warn", info: "accent" };

export const SEVERITIES = Object.keys(TONES);
export const severityTone = (severity) => TONES[severity];
