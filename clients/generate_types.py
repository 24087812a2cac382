"""Writes the protocol's types for an SDK, from schemas/openrpc.json. Each package's build runs it.

Usage: python3 generate_types.py FILE.py|FILE.ts
"""

import json
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Schema = Any
NOTICE = "The types of the dshd protocol. Generated from schemas/openrpc.json; do not edit."


class Field(NamedTuple):
    name: str
    type: str
    required: bool
    doc: str


def pascal(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in re.split(r"[\W_]+", name))


def constant(value: str) -> Schema:
    return {"const": value}


class Language(ABC):
    """Walks the schemas. A subclass says how its language spells each kind of type."""

    primitives: dict[str, str]
    anything: str
    literal: str
    array: str
    mapping: str

    def __init__(self, document: Schema) -> None:
        self.document = document
        self.schemas = {pascal(name): schema for name, schema in document["components"]["schemas"].items()}
        self.declarations: list[str] = []
        # One variant for each event, so that a test of `type` narrows `data`.
        envelope = self.schemas["Event"]
        self.schemas["Event"] = {
            "oneOf": [
                {
                    "type": "object",
                    "required": envelope["required"],
                    "properties": {**envelope["properties"], "type": constant(kind), "data": data},
                }
                for kind, data in document["x-events"].items()
            ]
        }

    def write(self) -> str:
        for name, schema in self.schemas.items():
            if (spelled := self.spell(schema, name)) != name:
                self.declarations.append(self.alias(name, spelled, self.doc(schema)))
        methods = [
            (method["name"], self.spell(method["x-params"], ""), self.spell(method["result"]["schema"], ""))
            for method in self.document["methods"]
        ]
        return "\n".join(self.module(methods)) + "\n"

    def spell(self, schema: Schema, name: str) -> str:
        """`name` is what to call the type if it needs a declaration."""
        if not isinstance(schema, dict):
            return self.anything
        if "$ref" in schema:
            return pascal(schema["$ref"].rpartition("/")[2])
        if "const" in schema or "enum" in schema:
            return " | ".join(self.literal.format(json.dumps(it)) for it in schema.get("enum") or [schema["const"]])
        if variants := self.variants(schema):
            named = (self.spell(variant, self.variant_name(variant, name, at)) for at, variant in enumerate(variants))
            return " | ".join(dict.fromkeys(named))
        if schema.get("type") == "array":
            return self.array.format(self.spell(schema.get("items"), name + "Item"))
        if schema.get("type") != "object":
            return self.primitives.get(schema.get("type", ""), self.anything)
        if "properties" not in schema and "additionalProperties" in schema:
            return self.mapping.format(self.spell(schema["additionalProperties"], name + "Value"))
        fields = [
            Field(key, self.spell(value, name + pascal(key)), key in schema.get("required", []), self.doc(value))
            for key, value in schema.get("properties", {}).items()
        ]
        self.declarations.append(self.record(name, fields, self.doc(schema)))
        return name

    @staticmethod
    def variants(schema: Schema) -> list[Schema]:
        if isinstance(schema.get("type"), list):
            return [{**schema, "type": kind} for kind in schema["type"]]
        variants = schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf") or []
        # A catch-all for future variants would keep a checker from narrowing to the known ones.
        known = [it for it in variants if it.get("additionalProperties") is not True or "properties" in it]
        shared = {"properties": schema.get("properties", {}), "required": schema.get("required", [])}
        return [
            {
                **it,
                "properties": shared["properties"] | it["properties"],
                "required": shared["required"] + it.get("required", []),
            }
            if "properties" in it
            else it
            for it in known or variants
        ]

    def variant_name(self, variant: Schema, union: str, at: int) -> str:
        tags = (it["const"] for it in variant.get("properties", {}).values() if isinstance(it, dict) and "const" in it)
        name = pascal(str(next(tags, f"Variant{at}"))) + union
        return name + "Variant" if name in self.schemas else name

    @staticmethod
    def doc(schema: Schema) -> str:
        return " ".join(schema.get("description", "").split()) if isinstance(schema, dict) else ""

    @abstractmethod
    def alias(self, name: str, spelled: str, doc: str) -> str: ...

    @abstractmethod
    def record(self, name: str, fields: list[Field], doc: str) -> str: ...

    @abstractmethod
    def module(self, methods: list[tuple[str, str, str]]) -> Iterator[str]: ...


class Python(Language):
    primitives = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
    anything, literal, array, mapping = "_t.Any", "_t.Literal[{}]", "list[{}]", "dict[str, {}]"

    def alias(self, name: str, spelled: str, doc: str) -> str:
        return f"{self.comment(doc)}{name}: _t.TypeAlias = {spelled!r}"

    def record(self, name: str, fields: list[Field], doc: str) -> str:
        # The call form, because a member may be named like a keyword.
        members = "".join(
            f"{self.comment(it.doc, '    ')}    {it.name!r}: "
            + (f"{it.type!r},\n" if it.required else f"_t.NotRequired[{it.type!r}],\n")
            for it in fields
        )
        return f"{self.comment(doc)}{name} = _t.TypedDict({name!r}, {{\n{members}}})"

    def module(self, methods: list[tuple[str, str, str]]) -> Iterator[str]:
        # mypy gives up looking for overlap among this many overloads. Each has a method name of its own.
        yield '# mypy: disable-error-code="performance-limit"'
        yield f'"""{NOTICE}"""\n\nimport typing as _t\n'
        yield from self.declarations
        for caller, keyword in ("Caller", "def"), ("AsyncCaller", "async def"):
            yield f"class {caller}(_t.Protocol):"
            for method, params, result in methods:
                signature = f"(self, method: _t.Literal[{method!r}], params: {params!r}, /) -> {result!r}"
                yield f"    @_t.overload\n    {keyword} __call__{signature}: ..."

    @staticmethod
    def comment(doc: str, indent: str = "") -> str:
        return doc and f"{indent}# {doc}\n"


class TypeScript(Language):
    primitives = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
    anything, literal, array, mapping = "unknown", "{}", "({})[]", "{{ [key: string]: {} }}"

    def alias(self, name: str, spelled: str, doc: str) -> str:
        return f"{self.comment(doc)}export type {name} = {spelled};"

    def record(self, name: str, fields: list[Field], doc: str) -> str:
        members = "".join(
            f"{self.comment(it.doc, '  ')}  {json.dumps(it.name)}{'' if it.required else '?'}: {it.type};\n"
            for it in fields
        )
        return self.alias(name, f"{{\n{members}}}" if fields else self.mapping.format("never"), doc)

    def module(self, methods: list[tuple[str, str, str]]) -> Iterator[str]:
        yield f"// {NOTICE}\n"
        yield from self.declarations
        yield "export interface Methods {"
        yield from (f'  "{method}": {{ params: {params}; result: {result} }};' for method, params, result in methods)
        yield "}\nexport type Notification ="
        for notification in self.document["x-notifications"]:
            yield f'  | {{ method: "{notification["name"]}"; params: {self.spell(notification["x-params"], "")} }}'

    @staticmethod
    def comment(doc: str, indent: str = "") -> str:
        return doc and f"{indent}/** {doc.replace('*/', '* /')} */\n"


if __name__ == "__main__":
    target = Path(sys.argv[1])
    source = json.loads((Path(__file__).resolve().parents[1] / "schemas/openrpc.json").read_bytes())
    language = Python(source) if target.suffix == ".py" else TypeScript(source)
    target.write_text(language.write(), encoding="utf-8")
