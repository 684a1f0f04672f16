"""Our tables of terms, against the published core @contexts and against PyLD."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyld import jsonld

from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.expansion import expand_entity
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.jsonld.core_terms import CORE_TERMS, CORE_URL, core_document, is_core_url
from headrace.twins.model.jsonld.definitions import compile_context
from headrace.twins.model.rendering import Rendering, render_entity
from tests.support.server import shared
from tests.support.tenant import PUMP, prop, rel


def offline(url, options=None):
    raise AssertionError(f"PyLD asked for {url}")


def pyld_expand(document):
    [expanded] = jsonld.expand(document, {"documentLoader": offline, "base": None})
    return expanded


def pyld_terms(context):
    processor, options = (
        jsonld.JsonLdProcessor(),
        {"documentLoader": offline, "processingMode": "json-ld-1.1"},
    )
    active = processor.process_context(processor._get_initial_context(options), context, options)
    facets = ("@id", "@type", "@container")
    return {term: tuple(map(definition.get, facets)) for term, definition in active["mappings"].items()}


def published(version):
    return json.loads(
        shared(f"data/ngsi-ld/core-contexts/ngsi-ld-core-context-v1.{version}.jsonld").read_text()
    )


def test_the_core_context_is_the_published_one():
    ours, theirs = core_document(CORE_URL)["@context"], published(9)["@context"]
    del theirs["ngsildproof"]["@context"]  # it names a remote @context, for what is inside a proof
    assert pyld_terms(ours) == pyld_terms(theirs)
    assert ours["@vocab"] == theirs["@vocab"]
    assert {term: iri for term, (iri, _, _) in pyld_terms(theirs).items()} == CORE_TERMS


@pytest.mark.parametrize("version", range(3, 9))
def test_an_older_core_context_means_the_same(version):
    url = CORE_URL.replace("v1.9", f"v1.{version}")
    assert is_core_url(url)
    theirs = {term: iri for term, (iri, _, _) in pyld_terms(published(version)["@context"]).items()}
    assert core_document(url)["@context"].keys() - {"@version", "@protected", "@vocab"} <= theirs.keys()
    since_corrected = {"attributeCount", "attributeDetails", "VocabularyProperty", "objectsLists"}
    assert {term for term, iri in theirs.items() if CORE.expand(term) != iri} <= since_corrected


TERMS = ["flow", "Pump", "x", "Größe"]
PREFIXES = ["ex", "sub"]
LOCALS = ["a", "flow", "b/c"]
names = st.one_of(
    st.sampled_from([*TERMS, "other", "https://example.org/ns/a", "urn:x:a", "description"]),
    st.builds("{}:{}".format, st.sampled_from([*PREFIXES, "ngsi-ld", "unknown"]), st.sampled_from(LOCALS)),
)
bases = st.sampled_from(
    ["https://example.org/ns/", "https://example.org/ns#", "https://example.org/n", "urn:x:"]
)
definitions = st.one_of(
    names,
    st.fixed_dictionaries(
        {}, optional={"@id": names, "@type": st.just("@id"), "@container": st.just("@set")}
    ),
)
parts = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(TERMS, definitions),
        "ex": bases | st.fixed_dictionaries({"@id": bases, "@prefix": st.booleans()}),
        "sub": bases | st.just("ex:sub/"),
        "@vocab": bases,
    },
)
# The core @context comes last (5.5.7). Here it also comes first, as our contexts may use its terms.
UNPROTECTED_CORE = core_document(CORE_URL)["@context"]
del UNPROTECTED_CORE["@protected"]


@settings(max_examples=250)
@given(st.lists(parts, min_size=1, max_size=3), names, names, names)
def test_expansion_agrees_with_pyld(source, type_name, attribute, sub_attribute):
    document = {"id": PUMP, "type": type_name, attribute: prop(1, **{sub_attribute: rel("urn:x:t")})}
    try:
        theirs = pyld_expand({"@context": [UNPROTECTED_CORE, *source, UNPROTECTED_CORE], **document})
    except jsonld.JsonLdError:
        with pytest.raises(BadRequestData, match="@context"):
            compile_context(source, {})
        return
    context = compile_context(source, {})
    ours = expand_entity(document, context)
    [(name, [instance])] = ours["attrs"].items()
    assert ours["type"] == theirs["@type"]
    assert theirs.keys() == {"@id", "@type", name}
    assert theirs[name][0].keys() == {"@type", CORE_TERMS["value"], *instance["attrs"]}
    assert expand_entity(render_entity(ours, Rendering(context)), context) == ours


def test_the_smart_data_models_contexts_agree_with_pyld():
    paths = sorted(shared("data/ngsi-ld/smart-data-models").glob("*/context.jsonld"))
    assert paths
    for path in paths:
        source = json.loads(path.read_text())["@context"]
        theirs = {term: iri for term, (iri, _, _) in pyld_terms([source, UNPROTECTED_CORE]).items()}
        assert compile_context(source, {}).terms == theirs, path


def test_an_import_is_overridden_and_null_starts_again():
    remote = {"http://127.0.0.1/base": {"a": "urn:x:a", "b": "urn:x:b"}}
    context = compile_context(
        [{"c": "urn:x:c"}, None, {"@import": "http://127.0.0.1/base", "b": "urn:x:own"}], remote
    )
    assert [context.expand(name) for name in "abc"] == ["urn:x:a", "urn:x:own", CORE.expand("c")]


def test_a_name_that_a_term_has_taken_is_not_compacted_to_it():
    context = compile_context({"flow": "urn:x:flow"}, {})
    assert context.compact(CORE.expand("flow")) == "ngsi-ld:default-context/flow"
