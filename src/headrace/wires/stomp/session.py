"""One STOMP connection: its login, its version, its heart-beats and its end."""

from typing import Final

from headrace.access.logins import Credentials, Logins, Verdict
from headrace.access.principal import Principal
from headrace.broker.broker import Broker
from headrace.broker.errors import BrokerError
from headrace.wires.framed_session import FramedSession
from headrace.wires.link import Link
from headrace.wires.product import PRODUCT, product_version
from headrace.wires.stomp.commands import StompCommands
from headrace.wires.stomp.config import StompConfig
from headrace.wires.stomp.frames import V1_0, V1_1, V1_2, StompError, StompFrameReader, count_of, encode_frame

_VERSIONS: Final = (V1_0, V1_1, V1_2)
_HEARTBEAT_MS_MAX: Final = 86_400_000


class StompSession(FramedSession):
    def __init__(self, link: Link, config: StompConfig, broker: Broker, logins: Logins) -> None:
        super().__init__(link, broker, logins, config.connect_timeout_seconds)
        self._config = config
        self._reader = StompFrameReader(self.buffer, config.header_bytes_max, config.header_bytes_max)
        self._commands: StompCommands | None = None
        self._name = ""

    def read_frames(self) -> None:
        reader = self._reader
        receipt: str | None = None
        try:
            while not self.holds and not self.ended and reader.advance():
                receipt = reader.headers.pop("receipt", None)
                commands = self._commands
                if commands is None:
                    self._connect(reader.command, reader.headers, receipt)
                elif reader.command == "DISCONNECT":
                    self.end()
                    commands.send_receipt(receipt)
                    self.link.close()
                else:
                    commands.run(reader, receipt)
                receipt = None
        except (StompError, BrokerError) as error:
            receipt = reader.headers.get("receipt", receipt)
            self._refuse(str(error), {} if receipt is None else {"receipt-id": receipt})

    def release_consumers(self) -> None:
        if self._commands is not None:
            self._commands.close()

    def stop(self, reason: str) -> None:
        self._refuse(reason, {})

    def describe(self) -> dict[str, object]:
        commands = self._commands
        return {
            **self.identity("stomp", self._name),
            "version": self._reader.version,
            "consumers": 0 if commands is None else len(commands.subscriptions.by_name),
            "blocked": self.link.reading_paused,
        }

    def _connect(self, command: str, headers: dict[str, str], receipt: str | None) -> None:
        if command not in ("CONNECT", "STOMP"):
            raise StompError(f"the first frame must be CONNECT or STOMP, not '{command[:40]}'")
        accepted = [each.strip() for each in headers.get("accept-version", V1_0).split(",")]
        shared = [each for each in _VERSIONS if each in accepted]
        if not shared:
            self._refuse("the supported versions are 1.0, 1.1 and 1.2", {"version": ",".join(_VERSIONS)})
            return
        can_send, _, wants = headers.get("heart-beat", "0,0").partition(",")
        send_ms, expect_ms = self._interval_ms(wants), self._interval_ms(can_send)
        self._name, host = headers.get("client-id", ""), headers.get("host", "")
        # Many clients send the server's address as the host, so an unknown one is no mistake.
        is_name = host in self.broker.namespaces or host in self.broker.once_deleted
        namespace = host if is_name else self._config.namespace
        if namespace in self.broker.namespaces and self.leaves_for(namespace):
            return

        def logged_in(principal: Verdict) -> None:
            commands = self._enter(principal, namespace, shared[-1])
            if commands is not None:
                answer = {
                    "version": shared[-1],
                    "server": f"{PRODUCT}/{product_version()}",
                    "session": commands.subscriptions.session_id,
                    "heart-beat": f"{send_ms},{expect_ms}",
                }
                self.link.send(encode_frame("CONNECTED", answer, V1_0))
                commands.send_receipt(receipt)
                self.heartbeat.start(b"\n", send_ms, expect_ms)

        self.log_in("stomp", self._credentials(headers), logged_in)

    def _interval_ms(self, text: str) -> int:
        asked = count_of("heart-beat", text.strip())
        return min(max(asked, self._config.heartbeat_ms_min), _HEARTBEAT_MS_MAX) if asked else 0

    def _credentials(self, headers: dict[str, str]) -> Credentials:
        certified = self.link.certificate_name
        if certified and "login" not in headers:
            return Credentials(user=certified, certificate_name=certified, client_id=self._name)
        return Credentials(
            headers.get("login", ""), headers.get("passcode", "").encode(), client_id=self._name
        )

    def _enter(self, principal: Verdict, name: str, version: str) -> StompCommands | None:
        config, namespace = self._config, self.broker.namespaces.get(name)
        if not isinstance(principal, Principal):
            self.stop(f"login was refused: {principal or 'wrong user or password'}")
        elif not principal.may_enter(name):
            self.stop(f"user '{principal.name}' may not enter namespace '{name}'")
        elif namespace is None:
            self.stop(f"namespace '{name}' was deleted")
        else:
            client = self.enter(
                namespace, principal, "stomp", config.unacked_max, config.transaction_bytes_max
            )
            self._reader.version = version
            self._reader.body_bytes_max = client.body_bytes_max
            self._commands = StompCommands(client, config, version, self.stop)
        return self._commands

    def _refuse(self, cause: str, more: dict[str, str]) -> None:
        if not self.ended:
            self.end()
            headers = {"message": cause, **more, "content-type": "text/plain"}
            self.link.send(encode_frame("ERROR", headers, self._reader.version, cause.encode()))
            self.link.close()
