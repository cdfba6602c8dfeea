"""Real API descriptions. They are other people's files, so they live in the folder that STALLAGE_SHARED names."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from harness.cli import Cli
from harness.http import Json
from harness.paths import outside_file

METHODS = ("get", "put", "post", "delete", "options", "head", "patch")
# Descriptions that name no server need one; nothing is sent there.
_OPTIONS = {"oai-tags-3.2.yaml": ["--url", "https://api.example.com"]}


def location(file: str) -> Path:
    return outside_file(f"openapi/{file}")


def operation_counts() -> dict[str, int]:
    with location("index.tsv").open() as index:
        return {row["file"]: int(row["operations"]) for row in csv.DictReader(index, delimiter="\t")}


def import_arguments(file: str) -> list[str | Path]:
    return ["import", location(file), "--name", "api", "--price", "0.0001", *_OPTIONS.get(file, [])]


@cache
def imported(file: str) -> Json:
    """The manifest, with the description's own servers: publish it only through `Shop.sell`."""
    return Cli().json(*import_arguments(file))


@dataclass(frozen=True)
class Operation:
    """Read from the description without the importer, to check it against."""

    root: Json
    path: str
    method: str

    def resolve(self, value: Json) -> Json:
        while "$ref" in value:
            steps, value = value["$ref"].split("/")[1:], self.root
            for step in steps:
                value = value[step]
        return value

    @property
    def fields(self) -> Json:
        return self.root["paths"][self.path][self.method]

    def parameters(self, place: str) -> list[Json]:
        declared = [*self.root["paths"][self.path].get("parameters", []), *self.fields.get("parameters", [])]
        return [parameter for parameter in map(self.resolve, declared) if parameter["in"] == place]

    @property
    def _content(self) -> Json:
        return self.resolve(self.fields.get("requestBody", {})).get("content", {})

    @property
    def bodies(self) -> dict[str, Json]:
        """The schema for each media type that the operation takes."""
        if form := self.parameters("formData"):
            schema = {"properties": {field["name"]: field for field in form}}
            return dict.fromkeys(["application/x-www-form-urlencoded", "multipart/form-data"], schema)
        if body := self.parameters("body"):
            return {"application/json": body[0]["schema"]}
        return {media_type: body.get("schema", {}) for media_type, body in self._content.items()}

    def exploded_fields(self) -> Iterator[str]:
        for body in self._content.values():
            for name, how in body.get("encoding", {}).items():
                if how.get("explode") and how.get("style", "form") == "form":
                    yield name

    def field_names(self, schema: Json) -> set[str]:
        """The fields that a caller may write, through every `allOf`."""
        schema = self.resolve(schema)
        own = {name for name, field in schema.get("properties", {}).items() if not self.resolve(field).get("readOnly")}
        return own.union(*map(self.field_names, schema.get("allOf", [])))


def operations(file: str) -> Iterator[Operation]:
    written = location(file).read_bytes()
    root = json.loads(written) if file.endswith(".json") else yaml.load(written, yaml.CSafeLoader)
    for path, item in root["paths"].items():
        yield from (Operation(root, path, method) for method in item if method in METHODS)
