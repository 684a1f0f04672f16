// The worst alarms that stand in this namespace, ahead of everything else.
import { Button } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { Table } from "../../components/table.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useMay } from "../../lib/rights.js";
import { STANDING_COLUMNS, tally } from "../alarms/columns.js";

const WORST = { standing: true, shelved: false, sort: "severity", limit: 5 };
const COLUMNS = STANDING_COLUMNS.map((column) => ({ ...column, sort: undefined }));

export function WorstAlarms() {
  const mayRead = useMay("read", "alarms");
  const worst = usePolled(mayRead && "alarms", WORST).data;
  const counts = usePolled(worst?.total ? "alarms/counts" : null).data;
  if (!worst?.total) return null;
  const tools = html`${counts && html`<span class="muted small">${tally(counts)}</span>`}
    <${Button} icon="bell" href=${link("alarms")}>All alarms<//>`;
  return html`<${Card} title="Alarms" tools=${tools}>
    <${Table} label="Alarms" columns=${COLUMNS} rows=${worst.items} rowKey=${(alarm) => alarm.id} />
  <//>`;
}
