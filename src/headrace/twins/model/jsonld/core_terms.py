"""The NGSI-LD core @context (clause 4.4 and annex B), as a table, so that no network is needed.

Most terms are their own name in the NGSI-LD namespace. The tables below list the terms by the
version that brought them, and then the ways in which some of them differ from that rule.
"""

import re
from typing import Any, Final

NGSI_LD: Final = "https://uri.etsi.org/ngsi-ld/"
GEOJSON: Final = "https://purl.org/geojson/vocab#"
DEFAULT_VOCABULARY: Final = NGSI_LD + "default-context/"
CORE_URL: Final = NGSI_LD + "v1/ngsi-ld-core-context-v1.9.jsonld"

_LATEST: Final = 9
_CORE_URLS: Final = re.compile(
    r"https?://uri\.etsi\.org/ngsi-ld/v1/ngsi-ld-core-context(?:-v1\.([3-9]))?\.jsonld"
)

_GEOJSON_TERMS: Final = """
    Feature FeatureCollection GeometryCollection LineString MultiLineString MultiPoint MultiPolygon Point
    Polygon bbox coordinates features geometry properties"""

_TERMS_SINCE: Final = {
    3: _GEOJSON_TERMS
    + """
        Attribute AttributeList ContextSourceNotification ContextSourceRegistration Date DateTime EntityType
        EntityTypeInfo EntityTypeList GeoProperty Notification Property Relationship Subscription
        TemporalProperty Time accept attributeCount attributeDetails attributeList attributeName
        attributeNames attributeTypes attributes createdAt csf data datasetId description detail endAt
        endTimeAt endpoint entities entityCount entityId error errors expiresAt format geoQ geoproperty georel
        idPattern information instanceId isActive lastFailure lastNotification lastSuccess location
        managementInterval modifiedAt notification notifiedAt object objects observationInterval
        observationSpace observedAt operationSpace propertyNames q reason registrationName relationshipNames
        startAt status subscriptionId subscriptionName success temporalQ throttling timeAt timeInterval
        timeproperty timerel timesSent title triggerReason typeList typeName typeNames unchanged unitCode
        updated uri value values watchedAttributes""",
    4: "avg distinctCount max min stddev sum sumsq totalCount",
    5: "LanguageProperty attrs lang languageMap scope scopeQ tenant",
    6: """
        cacheDuration contextSourceInfo cooldown deletedAt key languageMaps localOnly management mode
        notUpdated notificationTrigger notifierInfo operations previousLanguageMap previousObject
        previousValue receiverInfo refreshRate registrationId showChanges sysAttrs timeout timesFailed""",
    7: "dataset previousVocab vocab vocabs",
    8: """
        ContextSourceIdentity JsonProperty ListProperty ListRelationship VocabProperty containedBy
        contextSourceAlias contextSourceExtras contextSourceTimeAt contextSourceUptime entity entityList
        entityMap join joinLevel json jsons linkedMaps objectList objectType previousJson previousObjectList
        previousValueList valueList valueLists""",
    9: """
        EntityMap ExecutionResultDetails Snapshot SnapshotNotification aggrMethods aggrParams
        aggrPeriodDuration collation entityMapLifetime expandValues jsonKeys jsonldContext langString lastN
        lastUsedAt ngsildConformance ngsildproof objectLists omit orderBy ordering pick problemDetails
        resultStatus snapshotId snapshotLifetime snapshotPriority snapshotQueries snapshotQueriesDetails
        snapshotStatus snapshotTemporalQueries snapshotTemporalQueriesDetails splitEntities valueType""",
}

# `value` is `hasValue`, and so on.
_SPELLED_WITH_HAS: Final = """
    dataset entityMap entityMapLifetime joinLevel key languageMap languageMaps object objectList objectLists
    objectType objects previousJson previousLanguageMap previousObject previousObjectList previousValue
    previousValueList previousVocab splitEntities value valueList valueLists valueType values vocab vocabs"""

_IRREGULAR: Final = {
    "containedBy": NGSI_LD + "isContainedBy",
    "description": "http://purl.org/dc/terms/description",
    "json": NGSI_LD + "hasJSON",
    "langString": "http://www.w3.org/1999/02/22-rdf-syntax-ns#langString",
    "title": "http://purl.org/dc/terms/title",
}

_COERCIONS: Final = {
    ("@type", "@id"): "datasetId entityId instanceId object previousObject subscriptionId success tenant",
    ("@type", "@json"): "contextSourceExtras json previousJson problemDetails",
    ("@type", "@vocab"): """
        attributeList attributeName attributeNames attributeTypes attributes objectType previousVocab
        propertyNames relationshipNames typeList typeName typeNames valueType vocab watchedAttributes""",
    ("@type", NGSI_LD + "DateTime"): """
        contextSourceTimeAt createdAt deletedAt endAt endTimeAt expiresAt lastFailure lastNotification
        lastSuccess lastUsedAt modifiedAt notifiedAt observedAt startAt timeAt""",
    ("@container", "@index"): "dataset entityMap",
    ("@container", "@language"): "languageMap previousLanguageMap",
    ("@container", "@set"): "features",
    ("@container", "@list"): """
        avg bbox coordinates distinctCount entityList jsons languageMaps max min objectList objectLists
        objects orderBy previousObjectList previousValueList snapshotQueries snapshotQueriesDetails
        snapshotTemporalQueries snapshotTemporalQueriesDetails stddev sum sumsq totalCount valueList
        valueLists values vocabs""",
}


def _iris() -> dict[str, str]:
    iris = {term: NGSI_LD + term for terms in _TERMS_SINCE.values() for term in terms.split()}
    iris.update({term: GEOJSON + term for term in _GEOJSON_TERMS.split()})
    iris.update({term: f"{NGSI_LD}has{term[0].upper()}{term[1:]}" for term in _SPELLED_WITH_HAS.split()})
    return iris | _IRREGULAR


CORE_PREFIXES: Final = {"ngsi-ld": NGSI_LD, "geojson": GEOJSON}
CORE_TERMS: Final = {**CORE_PREFIXES, "id": "@id", "type": "@type", **_iris()}


def is_core_url(url: str) -> bool:
    """Whether `url` names a core @context, of any version."""
    return _CORE_URLS.fullmatch(url) is not None


def core_document(url: str) -> dict[str, Any]:
    """The core @context that `url` names, as a JSON-LD document."""
    match = _CORE_URLS.fullmatch(url)
    version = int(match[1]) if match and match[1] else _LATEST
    definitions: dict[str, Any] = {"@version": 1.1, "@protected": True} if version >= 8 else {}
    definitions |= {**CORE_PREFIXES, "id": "@id", "type": "@type"}
    for since, terms in _TERMS_SINCE.items():
        if since <= version:
            definitions |= {term: CORE_TERMS[term] for term in terms.split()}
    for (keyword, setting), terms in _COERCIONS.items():
        for term in definitions.keys() & terms.split():
            definitions[term] = {"@id": CORE_TERMS[term], keyword: setting}
    return {"@context": {**definitions, "@vocab": DEFAULT_VOCABULARY}}
