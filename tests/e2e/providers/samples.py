"""Makes arguments that fit a tool's input schema."""

import base64
import re
from itertools import count

from harness.http import Json

_FOR_PATTERNS = ["a" * 40, "after:1", "ssh-rsa a"]


class Sampler:
    """Free text and files get unique marks, which a test can then look for in the request."""

    def __init__(self) -> None:
        self.marks: list[str] = []
        self._numbers = count(1000)

    def value(self, schema: Json, depth: int = 0) -> Json:
        """The two outer levels get every field; deeper ones only those that they require."""
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return next(filter(None, schema["enum"]), schema["enum"][0])
        if "anyOf" in schema:
            return self.value(_with_branch(schema, schema["anyOf"][0]), depth)
        kind = schema.get("type", "object" if {"properties", "required"} & set(schema) else "string")
        match kind if isinstance(kind, str) else kind[0]:
            case "object":
                return self._object(schema, depth)
            case "array":
                return [self.value(schema.get("items", {}), depth + 1) for _ in range(schema.get("minItems") or 1)]
            case "integer" | "number":
                return min(
                    max(schema.get("minimum", 1), schema.get("exclusiveMinimum", 0) + 1), schema.get("maximum", 1e99)
                )
            case "boolean":
                return True
            case "null":
                return None
        return self._text(schema)

    def _object(self, schema: Json, depth: int) -> Json:
        fields = schema.get("properties", {})
        names = dict.fromkeys([*schema.get("required", []), *(fields if depth < 2 else list(fields)[:1])])
        extra = schema.get("additionalProperties")
        other = extra if isinstance(extra, dict) else {}
        chosen = list(names or ["key"] * (depth > 0))[: schema.get("maxProperties")]
        return {name: self.value(fields.get(name, other), depth + 1) for name in chosen}

    def _text(self, schema: Json) -> str:
        mark = f"m{next(self._numbers)}".ljust(schema.get("minLength", 0), "x")
        if not re.search(schema.get("pattern", ""), mark):
            return next(text for text in _FOR_PATTERNS if re.search(schema["pattern"], text))
        self.marks.append(mark := mark[: schema.get("maxLength")])
        is_file = schema.get("format") == "binary" and "base64" in schema.get("description", "")
        return base64.b64encode(mark.encode()).decode() if is_file else mark


def _with_branch(schema: Json, branch: Json) -> Json:
    whole = {keyword: value for keyword, value in schema.items() if keyword != "anyOf"} | branch
    if "properties" in schema:
        whole["properties"] = schema["properties"] | branch.get("properties", {})
    if "required" in schema:
        whole["required"] = schema["required"] + branch.get("required", [])
    return whole
