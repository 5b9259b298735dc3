from fantail_sandbox.openapi import extract

PUBLISHED = {
    "Term": {
        "type": "object",
        "description": "Prose.",
        "required": ["weight", "key"],
        "properties": {
            "weight": {"type": "integer", "default": 0},
            "key": {"type": "string", "default": "", "enum": ["a"]},
            "owners": {"type": "array", "items": {"default": {}, "allOf": [{"$ref": "#/components/schemas/Owner"}]}},
        },
    },
    "Owner": {"type": "object", "properties": {"name": {"type": "string", "default": ""}}},
    "Unused": {"type": "object"},
}


def test_extraction_follows_references_and_keeps_only_the_defaults_of_optional_fields() -> None:
    assert extract(PUBLISHED, {"Term"}) == {
        "Term": {
            "type": "object",
            "required": ["key", "weight"],
            "properties": {
                "weight": {"type": "integer"},
                "key": {"type": "string"},
                "owners": {"type": "array", "items": {"$ref": "Owner"}},
            },
        },
        "Owner": {"type": "object", "properties": {"name": {"type": "string", "default": ""}}},
    }
