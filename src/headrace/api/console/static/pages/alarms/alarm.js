// One alarm, and what has happened to it.
import { Card, Facts, PageHead } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty, Loaded } from "../../components/states.js";
import { path } from "../../lib/api.js";
import { count, dateTime, text } from "../../lib/format.js";
import { link, place } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { EVENT_COLUMNS, handling, Severity } from "./columns.js";
import { AlarmActions } from "./actions.js";

export function Alarm({ id }) {
  const found = usePolled(path`alarms/${id}`);
  const alarm = found.data;
  const empty = html`<${Empty} icon="clock" title="No events">History no longer holds any.<//>`;
  return html`<${PageHead} title=${alarm?.name ?? id} about=${alarm?.message}
      back=${[link(place.get().path), "Alarms"]}>${alarm && html`<${AlarmActions} alarm=${alarm} />`}<//>
    <${Loaded} from=${found}>
      ${() => html`<div class="with-aside">
        <${Listing} route=${path`alarms/${id}/events`} noun="events" columns=${EVENT_COLUMNS} empty=${empty}
          filters=${html`<h2>Events</h2>`} />
        <${Card} title="Now" padded><${Facts} facts=${factsOf(alarm)} /><//>
      </div>`}
    <//>`;
}

function factsOf(alarm) {
  return [
    ["Severity", html`<${Severity} alarm=${alarm} />`],
    ["State", `${alarm.state}, ${handling(alarm)}`],
    ["Comment", alarm.comment],
    ["Shelved because", alarm.shelvedReason],
    ["Twin", html`<a href=${link("twins", { id: alarm.twin })}>${alarm.twin}</a>`],
    ["Route", html`<a href=${link("routes", { id: alarm.route })}>${alarm.route}</a>`],
    ["Key", alarm.key],
    ["Reading", alarm.reading == null ? null : text(alarm.reading)],
    ["Limit", alarm.limit == null ? null : text(alarm.limit)],
    ["Last raised", dateTime(alarm.raisedAt)],
    ["Last cleared", alarm.clearedAt && dateTime(alarm.clearedAt)],
    ["Times raised", count(alarm.activations)],
  ];
}
