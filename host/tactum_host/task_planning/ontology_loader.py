"""Loading of ontology files and their imports from local files, with no network access."""

import logging
import os
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree
from xml.parsers import expat

from rdflib import OWL, RDF, BNode, Graph, Literal

from tactum.errors import UserError, add_context
from tactum.system.files import open_input, read_limited_bytes

VOCABULARY_PATH = Path(__file__).with_name("vocabulary.ttl")
VOCABULARY_IRI = "urn:tactum:tasks:1"
TACTUM_NAMESPACE = f"{VOCABULARY_IRI}#"
RDF_TYPE = str(RDF.type)
_OWL_ONTOLOGY = str(OWL.Ontology)
MAX_BYTES = 32 << 20  # total over all files
MAX_TRIPLES = 500_000
MAX_FILES = 100
_MAX_CATALOG_BYTES = 1 << 20
_XML_START = re.compile(r"\s*<(\?xml|!DOCTYPE|!--|[\w:]+\s)", re.ASCII)

LiteralValue = str | float | bool


def format_term(term: str) -> str:
    """Return the local name of an IRI, the repr of a literal, or "[ ]" for a blank node."""
    if term.startswith("="):
        return term[1:]
    return "[ ]" if term.startswith("_:") else re.split("[#/]", term.rstrip("/"))[-1]


class TripleStore:
    """RDF triples, indexed by predicate, whose terms are strings.

    An IRI is stored unchanged, a blank node with the prefix `_:`, and a literal as `=` followed by
    the repr of its value.
    """

    def __init__(self) -> None:
        """Create a store with no triples and no literal values."""
        # Predicate to (subject, object) to the first file that states the triple.
        self.pairs: dict[str, dict[tuple[str, str], Path]] = defaultdict(dict)
        self.values: dict[str, LiteralValue] = {}  # literal term to its value
        self.triple_count = 0
        self._object_index: dict[str, dict[str, list[str]]] = {}

    def get_objects(self, subject: str, predicate: str) -> list[str]:
        """Return the objects of the triples that have `subject` and `predicate`.

        Call this only after all files are loaded: each predicate's index is built once, on first
        use.
        """
        if predicate not in self._object_index:
            index = self._object_index[predicate] = {}
            for pair_subject, value in self.pairs.get(predicate, ()):
                index.setdefault(pair_subject, []).append(value)
        return self._object_index[predicate].get(subject, [])

    def format_error_context(self, subject: str) -> str:
        """Return "<file>: <name>" for an error message, with a file that describes `subject`."""
        paths = (
            path
            for pairs in self.pairs.values()
            for (pair_subject, _), path in pairs.items()
            if pair_subject == subject
        )
        return f"{next(paths, 'the ontology')}: {format_term(subject)}"


class _TripleSink(Graph):
    """A parser target that adds triples to a `TripleStore` and skips rdflib's unused indices."""

    def __init__(self, statements: TripleStore, path: Path) -> None:
        """Create a graph that forwards triples to `statements`, with `path` as their source."""
        super().__init__(bind_namespaces="none")
        self._statements, self._path = statements, path

    def add(self, triple: tuple[Any, Any, Any]) -> Self:
        """Store one parsed triple; raise `UserError` if the total exceeds `MAX_TRIPLES`."""
        subject, predicate, value = triple
        statements = self._statements
        statements.triple_count += 1
        if statements.triple_count > MAX_TRIPLES:
            raise UserError(
                f"an ontology may have at most {MAX_TRIPLES:,} triples.", hint="Split the task."
            )
        pair = self._encode_term(subject), self._encode_term(value)
        statements.pairs[str(predicate)].setdefault(pair, self._path)
        return self

    def _encode_term(self, node: Any) -> str:
        """Return the string term for an rdflib `node`, and record the value if it is a literal.

        Raises:
            UserError: The literal does not match its datatype.
        """
        if type(node) is not Literal:
            return f"_:{node}" if type(node) is BNode else sys.intern(str(node))
        if node.ill_typed:
            raise UserError(
                f"the literal {str(node)!r} is not a valid {format_term(str(node.datatype))}.",
                hint="Correct its value or its datatype.",
            )
        value = node.value
        if type(value) in (int, float, Decimal):
            value = float(Decimal(value))  # 2 and 2.0 become the same term
        elif type(value) is not bool:
            value = str(node)
        self._statements.values[text := f"={value!r}"] = value
        return text


def load_triples(paths: Sequence[Path]) -> TripleStore:
    """Return the triples of Tactum's vocabulary, the files in `paths` and all their imports.

    Raises:
        UserError: A file is unreadable or invalid, an import has no local file, or the ontology
            exceeds `MAX_FILES`, `MAX_BYTES` or `MAX_TRIPLES`.
    """
    # rdflib logs a traceback for an ill-typed literal.
    logging.getLogger("rdflib").setLevel(logging.ERROR)
    statements, remaining_bytes = TripleStore(), MAX_BYTES
    pending_paths, loaded_paths = [VOCABULARY_PATH, *paths], set[str]()
    resolved_iris: set[str] = set()
    while pending_paths:
        if (real_path := os.path.realpath(path := pending_paths.pop(0))) not in loaded_paths:
            loaded_paths.add(real_path)
            if len(loaded_paths) > MAX_FILES + 1:
                raise UserError(
                    f"{path}: an ontology may have at most {MAX_FILES} files.",
                    hint="Merge some of the files.",
                )
            remaining_bytes -= _parse_file(path, statements, remaining_bytes)
        if not pending_paths:
            pairs = statements.pairs
            resolved_iris |= {
                name for name, class_name in pairs[RDF_TYPE] if class_name == _OWL_ONTOLOGY
            }
            resolved_iris |= {version for _, version in pairs[str(OWL.versionIRI)]}
            for (_, iri), importer in pairs[str(OWL.imports)].items():
                if iri not in resolved_iris:
                    resolved_iris.add(iri)
                    pending_paths.append(_find_import(iri, importer))
                    break
    return statements


def _parse_file(path: Path, statements: TripleStore, remaining_bytes: int) -> int:
    """Add the triples of a UTF-8 Turtle or RDF/XML file to `statements`; return its size in bytes.

    Raises:
        UserError: The file is unreadable, invalid or larger than `remaining_bytes`.
    """
    try:
        with open_input(path) as file:
            content = file.read(remaining_bytes + 1)
    except OSError as error:
        raise UserError(
            f"{path}: cannot read the file ({error.strerror}).", hint="Check the path."
        ) from error
    if len(content) > remaining_bytes:
        raise UserError(
            f"{path}: the total size of an ontology is at most {MAX_BYTES >> 20} MiB.",
            hint="Split the task.",
        )
    hint = "Save it as Turtle or RDF/XML, in UTF-8."
    try:
        text = TextIOWrapper(BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: the file is not UTF-8 text: {error}.", hint=hint) from error
    is_xml = bool(_XML_START.match(text))  # Protégé uses the .owl suffix for both syntaxes.
    syntax = "RDF/XML" if is_xml else "Turtle"
    if is_xml and re.search(r"<Ontology\s[^>]*ontologyIRI", text, re.ASCII):
        raise UserError(f"{path}: the file is OWL/XML, which is not supported.", hint=hint)
    try:
        if is_xml and "<!ENTITY" in text:
            # A bare expat parser rejects exponential entity expansion quickly; through rdflib it
            # takes minutes.
            expat.ParserCreate().Parse(text, True)
        _TripleSink(statements, path).parse(
            data=text, format="xml" if is_xml else "turtle", publicID=path.resolve().as_uri()
        )
    except UserError as error:
        raise add_context(path, error) from error
    except Exception as error:  # rdflib's parsers raise many unrelated exception types
        cause = " ".join(re.sub(r" of <.*?>:| at \^ in:.*", "", str(error), flags=re.S).split())
        raise UserError(
            f"{path}: the file is not valid {syntax}: {cause[:200]}.",
            hint=f"Correct the syntax error. {hint}",
        ) from error
    return len(content)


def _find_import(iri: str, importer: Path) -> Path:
    """Return the local file for the `iri` that the file `importer` imports.

    Protégé's `catalog-v001.xml` in the importer's directory may map `iri` to another location. The
    candidates are that location as a local path, then its last segment in the importer's directory,
    alone and with `.ttl`, `.owl` and `.rdf`.

    Raises:
        UserError: No candidate exists, the catalog is invalid, or `iri` is another version of
            Tactum's vocabulary.
    """
    if iri.startswith("urn:tactum:"):
        raise UserError(
            f"{importer}: imports {iri}, but this version of Tactum supports {VOCABULARY_IRI}.",
            hint="Upgrade Tactum.",
        )
    directory, location = importer.parent, iri
    if (catalog := directory / "catalog-v001.xml").is_file():
        try:
            catalog_xml = read_limited_bytes(catalog, _MAX_CATALOG_BYTES)
            entries = ElementTree.fromstring(catalog_xml).iterfind(".//{*}uri")
            location = next(
                (entry.get("uri", iri) for entry in entries if entry.get("name") == iri), iri
            )
        except (ElementTree.ParseError, OSError, LookupError, ValueError) as error:
            raise UserError(
                f"{catalog}: cannot read the catalog: {error}.", hint="Correct or remove the file."
            ) from error
    name = re.split("[/:]", unquote(location).rstrip("/#"))[-1]
    candidates = [directory / f"{name}{suffix}" for suffix in ("", ".ttl", ".owl", ".rdf")]
    try:
        if (parts := urlsplit(location)).scheme in ("", "file") and not parts.netloc:
            candidates.insert(0, directory / unquote(parts.path))
        return next(candidate for candidate in candidates if candidate.is_file())
    except (StopIteration, OSError, ValueError):
        raise UserError(
            f"{importer}: no local file matches the import {iri}, and imports are never fetched.",
            hint=f"Save that ontology in the same directory as "
            f"{name}{'' if Path(name).suffix else '.ttl'}, or add its file to the command line.",
        ) from None
