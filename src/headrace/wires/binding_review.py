"""A binding that users made routes messages only while one of them is permitted to make it.

This is settled at the start and when users or roles change, so a publish checks no permission for it.
"""

import logging

from headrace.access.policy import AccessPolicy
from headrace.access.service import Access, Ticket
from headrace.broker.broker import Broker
from headrace.broker.errors import AccessRefused
from headrace.broker.namespace import Namespace
from headrace.broker.routing.binding import Binding, Owner
from headrace.wires.rights import BrokerRights

log = logging.getLogger(__name__)


class BindingReview:
    def __init__(self, broker: Broker, access: Access) -> None:
        self._broker = broker
        self._access = access
        self._reviewed: dict[Owner, AccessPolicy] = {}  # each owner's policy at the last review

    def run(self) -> None:
        namespaces = self._broker.namespaces.values()
        owners = {owner for each in namespaces for binding in each.owned_bindings for owner in binding.owners}
        policies = {owner: self._access.policy(Ticket(*owner)) for owner in owners}
        changed = {owner for owner, policy in policies.items() if self._reviewed.get(owner) is not policy}
        self._reviewed = policies
        if not changed:
            return
        for namespace in namespaces:
            for binding in namespace.owned_bindings:
                if not changed.isdisjoint(binding.owners):
                    self._review(namespace, binding)

    def _review(self, namespace: Namespace, binding: Binding) -> None:
        refusal = self._refusal(namespace, binding)
        if binding.suspended == bool(refusal):
            return
        namespace.router.set_suspended(binding, bool(refusal))
        subject = (binding.destination.name, binding.exchange, binding.key, namespace.name)
        if refusal:
            log.warning("the binding of %r to %r by %r in %s is suspended: %s", *subject, refusal)
        else:
            log.info("the binding of %r to %r by %r in %s routes again", *subject)

    def _refusal(self, namespace: Namespace, binding: Binding) -> str:
        """Why no owner may keep the binding. It is empty if one may."""
        refusal = ""
        for owner in binding.owners:
            try:
                BrokerRights(self._access.principal(list(owner)), namespace).require_keeping(binding)
            except AccessRefused as error:
                refusal = str(error)
            else:
                return ""
        return refusal
