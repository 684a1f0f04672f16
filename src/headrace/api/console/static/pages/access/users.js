// The users of the config file, which are read-only here, and those of the store.
import { Action } from "../../components/actions.js";
import { Check, Field } from "../../components/controls.js";
import { FormDialog, Opener, useForm } from "../../components/form-dialog.js";
import { Badge } from "../../components/layout.js";
import { Listing } from "../../components/listing.js";
import { Empty, Failure, Notice } from "../../components/states.js";
import { logIn, patch, path, post, remove } from "../../lib/api.js";
import { plural } from "../../lib/format.js";
import { link } from "../../lib/place.js";
import { usePolled } from "../../lib/polling.js";
import { html } from "../../lib/preact.js";
import { useIsAdmin } from "../../lib/rights.js";
import { Keys, NewKey, newKey } from "./keys.js";

function RoleChecks({ value, onValue }) {
  const { data, error } = usePolled("roles", { limit: 1000 }, 60_000);
  const names = [...new Set([...(data?.items ?? []).map((role) => role.name), ...value])].sort();
  const toggle = (name, on) => onValue(on ? [...value, name] : value.filter((each) => each !== name));
  return html`<fieldset class="checks">
    <legend>Roles</legend>
    <${Failure} error=${error} />
    ${names.map(
      (name) =>
        html`<${Check} key=${name} label=${name} checked=${value.includes(name)} onValue=${(on) => toggle(name, on)} />`,
    )}
  </fieldset>`;
}

const PASSWORD = { type: "password", autocomplete: "new-password" };

/** The first user ends open access, so it is an admin with a password, and the console logs in as it. */
function FirstUser({ onClose }) {
  const [{ name, password, again }, bind] = useForm({ name: "", password: "", again: "" });
  async function run() {
    if (password !== again) throw new Error("The two passwords differ.");
    await post("users", { name, password, roles: ["admin"] });
    await logIn(name, password);
    return `Added ${name}, and logged in.`;
  }
  return html`<${FormDialog} title="The first user" verb="Add" run=${run} onClose=${onClose}>
    <${Notice} tone="warn">From now on every client needs a login, and those without one are disconnected. This
      user gets the role admin.<//>
    <${Field} label="Name" required autocomplete="off" ...${bind("name")} />
    <${Field} label="Password" required ...${PASSWORD} ...${bind("password")} />
    <${Field} label="Password, again" required ...${PASSWORD} ...${bind("again")} />
  <//>`;
}

function NewUser({ onClose }) {
  const [{ name, roles, password, key, certificate }, bind] = useForm({
    name: "",
    roles: [],
    password: "",
    key: false,
    certificate: false,
  });
  async function run() {
    if (!roles.length) throw new Error("Choose a role. A user without one may do nothing.");
    if (!password && !key && !certificate) throw new Error("Give a password, a key or a certificate to log in with.");
    const secrets = { password: password || null, apiKey: key ? "add" : null, certificate };
    const user = await post("users", { name, roles, ...secrets });
    if (user.apiKey) newKey.set(user);
    return `Added ${name}.`;
  }
  return html`<${FormDialog} title="New user" verb="Add" run=${run} onClose=${onClose}>
    <${Field} label="Name" required autocomplete="off" ...${bind("name")} />
    <${RoleChecks} ...${bind("roles")} />
    <${Field} label="Password" placeholder="none" ...${PASSWORD} ...${bind("password")} />
    <div>
      <${Check} label="Make an API key" ...${bind("key")} />
      <${Check} label="A client certificate of this name logs in" ...${bind("certificate")} />
    </div>
  <//>`;
}

function ChangeUser({ user, isMe, onClose }) {
  const [before] = useForm(user);
  const [form, bind] = useForm({ roles: user.roles, certificate: user.certificate, password: "", removes: false });
  async function run() {
    // Only what was changed here is sent, so that it does not undo what somebody else has changed meanwhile.
    const changed = (name) => (String(form[name]) === String(before[name]) ? null : form[name]);
    const password = form.removes ? "" : form.password || null;
    await patch(path`users/${user.name}`, { roles: changed("roles"), certificate: changed("certificate"), password });
    if (isMe && password) await logIn(user.name, password);
    return `Changed ${user.name}.`;
  }
  const locksOut = isMe && (form.removes || (before.roles.includes("admin") && !form.roles.includes("admin")));
  return html`<${FormDialog} title="Change ${user.name}" verb="Save" run=${run} onClose=${onClose}>
    <${RoleChecks} ...${bind("roles")} />
    <${Field} label="New password" placeholder="unchanged" disabled=${form.removes} ...${PASSWORD}
      ...${bind("password")} />
    <div>
      ${user.password && html`<${Check} label="Remove the password" ...${bind("removes")} />`}
      <${Check} label="A client certificate of this name logs in" ...${bind("certificate")} />
    </div>
    ${locksOut && html`<${Notice} tone="warn">This is you. You may not be able to undo this yourself.<//>`}
    <p class="muted small">Connections whose secret or permissions are gone are closed.</p>
  <//>`;
}

function RowActions({ user, isMe }) {
  const { name } = user;
  if (!useIsAdmin() || user.source === "config") return null;
  const confirm = {
    title: `Remove ${name}?`,
    text: isMe ? "This is you. You are logged out for good." : "Their connections are closed at once.",
    verb: "Remove",
  };
  return html`<div class="row">
    <${Opener} kind="quiet" icon="edit" label="Change ${name}"
      dialog=${(onClose) => html`<${ChangeUser} user=${user} isMe=${isMe} onClose=${onClose} />`} />
    <${Opener} kind="quiet" icon="key" label="API keys of ${name}"
      dialog=${(onClose) => html`<${Keys} user=${user} onClose=${onClose} />`} />
    <${Action} kind="quiet" icon="trash" label="Remove ${name}" confirm=${confirm}
      run=${() => remove(path`users/${name}`).then(() => `Removed ${name}.`)} />
  </div>`;
}

function logins({ password, apiKeys, certificate }) {
  const ways = [password && "password", apiKeys && plural(apiKeys, "API key"), certificate && "certificate"];
  return ways.filter(Boolean).join(", ") || html`<span class="warn">cannot log in</span>`;
}

const columns = (me) => [
  {
    label: "Name",
    kind: "name",
    sort: "name",
    cell: (row) => html`${row.name} ${row.name === me && html`<${Badge} tone="accent">you<//>`}${" "}
      ${row.source === "config" && html`<${Badge}>config file<//>`}`,
  },
  {
    label: "Roles",
    kind: "breaks",
    sort: "roles",
    cell: (row) =>
      row.roles.map((role, at) => html`${at > 0 && ", "}<a href=${link("access/roles", { search: role })}>${role}</a>`),
  },
  { label: "Logs in with", kind: "wide-only", cell: logins },
  { label: "Actions", kind: "actions", cell: (row) => html`<${RowActions} user=${row} isMe=${row.name === me} />` },
];

export function Users() {
  const me = usePolled("whoami", {}, 30_000).data;
  const dialog = (onClose) => html`<${me.open ? FirstUser : NewUser} onClose=${onClose} />`;
  const tools = useIsAdmin() && me && html`<${Opener} icon="plus" dialog=${dialog}>New user<//>`;
  const empty = html`<${Empty} icon="key" title="No users yet">
    ${me?.open ? "Anyone who can reach this server may do anything, until it has a user." : "Logins come from elsewhere."}
  <//>`;
  return html`<${Listing} route="users" noun="users" columns=${columns(me?.name)} rowKey=${(row) => row.name}
      tools=${tools} empty=${empty} />
    <${NewKey} />`;
}
