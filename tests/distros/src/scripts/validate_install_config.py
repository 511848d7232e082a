"""Usage: validate_install_config.py CRD_FILE CONFIG_FILE"""

import sys

import jsonschema
import yaml


def forbid_unknown_keys(schema):
    if not isinstance(schema, dict):
        return
    if "properties" in schema and schema.get("type") == "object":
        schema.setdefault("additionalProperties", False)
    for child in schema.values():
        forbid_unknown_keys(child)


def load_yaml(path):
    with open(path) as file:
        return yaml.load(file, yaml.CSafeLoader)


root_schema = load_yaml(sys.argv[1])["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
forbid_unknown_keys(root_schema)
jsonschema.Draft4Validator(root_schema).validate(load_yaml(sys.argv[2]))
