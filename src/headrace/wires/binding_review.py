"""Suspends a binding whose makers may no longer make it, if one of them could still read what it routes.

Otherwise it leaks nothing, and others may rely on it. This is settled at the start and when users or
roles change, so a publish checks no permission for it.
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
        """Why the binding must not route. It is empty if it may."""
        refusal = ""
        for owner in binding.owners:
            rights = BrokerRights(self._access.principal(list(owner)), namespace)
            try:
                rights.require_keeping(binding)
            except AccessRefused as error:
                if rights.could_receive_from(binding.destination):
                    refusal = str(error)
            else:
                return ""
        return refusal
