"""The operations that a registration can offer, and their groups (4.20)."""

from typing import Final

_DISCOVERY: Final = """
    retrieveEntityTypes retrieveEntityTypeDetails retrieveEntityTypeInfo retrieveAttrTypes
    retrieveAttrTypeDetails retrieveAttrTypeInfo retrieveContextSourceIdentity """
_ENTITY_MAPS: Final = " retrieveEntityMap updateEntityMap deleteEntityMap createEntityMapQueryEntity "
_RETRIEVE: Final = " retrieveEntity queryEntity "
_UPDATE: Final = " updateEntity updateAttrs replaceEntity replaceAttrs "
_OTHER_WRITES: Final = " createEntity appendAttrs deleteAttrs deleteEntity mergeEntity purgeEntity "
_ASSOCIATION: Final = f"""{_RETRIEVE} {_DISCOVERY} queryBatch
    createSubscription updateSubscription retrieveSubscription querySubscription deleteSubscription """
_IN_NO_GROUP: Final = """
    createBatch upsertBatch updateBatch deleteBatch mergeBatch upsertTemporal appendAttrsTemporal
    deleteAttrsTemporal updateAttrInstanceTemporal deleteAttrInstanceTemporal deleteTemporal retrieveTemporal
    queryTemporal createEntityMapQueryTemporal"""

GROUPS: Final = {
    "federationOps": frozenset((_ASSOCIATION + _ENTITY_MAPS).split()),
    "associationOps": frozenset(_ASSOCIATION.split()),
    "updateOps": frozenset(_UPDATE.split()),
    "retrieveOps": frozenset(_RETRIEVE.split()),
    "redirectionOps": frozenset((_RETRIEVE + _UPDATE + _OTHER_WRITES + _DISCOVERY + _ENTITY_MAPS).split()),
}
OPERATIONS: Final = frozenset(_IN_NO_GROUP.split()).union(*GROUPS.values())
AUXILIARY: Final = GROUPS["retrieveOps"] | {"retrieveTemporal", "queryTemporal"}

# How a device command reaches an IoT Agent that registered it in the old way.
LEGACY_WRITES: Final = frozenset({"updateEntity", "updateAttrs", "appendAttrs", "mergeEntity"})
