"""Which broker has each namespace. The home broker decides once, when the namespace is made."""

from collections import Counter
from typing import Any, Final

from headrace.broker.broker import Broker
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack, unpack
from headrace.cluster.leases import HOME_BROKER
from headrace.cluster.transport.shared_values import SharedValues
from headrace.core.settings import DEFAULT_NAMESPACE

VALUE: Final = "directory"

_BROKER_KIND: Final = "namespace-broker"
_IN_USE_KIND: Final = "brokers-in-use"


class Directory:
    def __init__(self, own: int = HOME_BROKER) -> None:
        """`own` is the number of the broker that it is for."""
        self.own = own
        self.in_use = 1  # how many brokers run. It never falls, since one may still have rows to pass on.
        self.brokers: dict[str, int] = {}  # by namespace

    def broker_of(self, namespace: str) -> int:
        """The home broker answers for a name that is not known."""
        return self.brokers.get(namespace, HOME_BROKER)

    def is_own(self, namespace: str) -> bool:
        return self.broker_of(namespace) == self.own

    def follow(self, value: Any) -> None:
        self.brokers.clear()
        self.in_use = value[0]
        self.brokers |= value[1]


class StoredDirectory(Directory):
    """The home broker's directory. A recovered namespace with no broker on record stays with it."""

    def __init__(self, broker: Broker, brokers_max: int, shared: SharedValues) -> None:
        super().__init__()
        self._broker = broker
        self._brokers_max = brokers_max
        self._shared = shared
        self._records = broker.namespace(DEFAULT_NAMESPACE).records
        self.in_use = unpack(self._records.restored(_IN_USE_KIND).get("", pack(1)))
        self.brokers |= dict.fromkeys([DEFAULT_NAMESPACE, *broker.recovered], HOME_BROKER)
        self.brokers |= {name: unpack(each) for name, each in self._records.restored(_BROKER_KIND).items()}
        shared.share(VALUE, lambda: (self.in_use, dict(self.brokers)))
        for name, namespace in broker.namespaces.items():
            if name not in self.brokers:
                self._assign(namespace)
        broker.on_new_namespace.append(self._assign)
        broker.on_deleted_namespace.append(self._forget)

    def is_own(self, namespace: str) -> bool:
        """Creates the namespace if it is new, because a namespace is assigned its broker on creation."""
        return super().is_own(self._broker.namespace(namespace).name)

    def _assign(self, namespace: Namespace) -> None:
        counts = Counter(self.brokers.values())
        number = min(range(self._brokers_max), key=lambda each: (counts[each], each == HOME_BROKER))
        self.brokers[namespace.name], self.in_use = number, max(self.in_use, number + 1)
        self._records.put(_BROKER_KIND, namespace.name, pack(number))
        self._records.put(_IN_USE_KIND, "", pack(self.in_use))
        self._shared.changed(VALUE)

    def _forget(self, name: str) -> None:
        del self.brokers[name]
        self._records.delete(_BROKER_KIND, name)
        self._shared.changed(VALUE)
