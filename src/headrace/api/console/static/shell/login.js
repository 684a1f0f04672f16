import { useTask } from "../components/actions.js";
import { Button, Choices, Field, Form } from "../components/controls.js";
import { Failure } from "../components/states.js";
import { logIn } from "../lib/api.js";
import { html, useState } from "../lib/preact.js";
import { Brand } from "./sidebar.js";

const METHODS = [
  ["password", "With a password"],
  ["token", "With a token"],
];

export function Login() {
  const [method, setMethod] = useState("password");
  const [user, setUser] = useState("");
  const [secret, setSecret] = useState("");
  const byPassword = method === "password";
  const [start, { busy, error }] = useTask(() => logIn(byPassword ? user : "", secret));
  return html`<main class="gate">
    <${Form} class="card stack" onSubmit=${start}>
      <${Brand} />
      <h1>Log in</h1>
      <div><${Choices} label="Method" options=${METHODS} value=${method} onValue=${setMethod} /></div>
      ${
        byPassword &&
        html`<${Field} label="User" autocomplete="username" autofocus required value=${user} onValue=${setUser} />`
      }
      <${Field} label=${byPassword ? "Password" : "Token"} type="password" required
        autocomplete=${byPassword ? "current-password" : "off"} value=${secret} onValue=${setSecret} />
      <${Failure} error=${error} />
      <${Button} type="submit" kind="primary" disabled=${busy}>Log in<//>
    <//>
  </main>`;
}
