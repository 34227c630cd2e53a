package api

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// scalarForms describes the upstream structs that are written as one scalar.
var scalarForms = map[string]string{
	"Duration":           "a duration such as 90s or 5m",
	"TimeOrMetaDuration": "a duration such as 90s or 5m",
	"Quantity":           "a quantity such as 500Mi",
	"QuantityValue":      "a quantity such as 500Mi",
	"IntOrString":        "a number or a percentage",
	"Time":               "a time such as 2030-01-02T15:04:05Z",
}

// scalar returns the first reading of n that type t accepts, or nil.
func scalar(n *yaml.Node, t reflect.Type) json.RawMessage {
	readings := []json.RawMessage{encode(n.Value)}
	switch _, custom := reflect.New(t).Interface().(json.Unmarshaler); {
	case t.Kind() == reflect.Bool:
		readings = []json.RawMessage{json.RawMessage(booleans[strings.ToLower(n.Value)])}
	case t.Kind() == reflect.Slice, (t.Kind() == reflect.Map || t.Kind() == reflect.Struct) && !custom:
		return nil
	case t.Kind() != reflect.String && json.Unmarshal([]byte(n.Value), new(float64)) == nil && n.Value != "null":
		readings = append([]json.RawMessage{json.RawMessage(n.Value)}, readings...)
	}
	for _, reading := range readings {
		if json.Unmarshal(reading, reflect.New(t).Interface()) == nil {
			return reading
		}
	}
	return nil
}

// booleans holds the spellings that kubectl and the kubelet read.
var booleans = map[string]string{"true": "true", "yes": "true", "on": "true", "false": "false", "no": "false", "off": "false"}

func describe(n *yaml.Node, field string) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case field == "cluster" || field == "proxy":
		return "text" // it may hold a token or a password
	}
	return fmt.Sprintf("%.60q", n.Value)
}

func expected(t reflect.Type) string {
	switch kind := t.Kind(); {
	case scalarForms[t.Name()] != "":
		return scalarForms[t.Name()]
	case t == reflect.TypeFor[Taint]():
		return "key=value:Effect, or a mapping of key, value and effect"
	case kind == reflect.String:
		return "text, in quotes if it starts with { or ["
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.Slice:
		return "a list, such as [a, b]"
	case kind == reflect.Map || kind == reflect.Struct:
		return "a mapping of `key: value` lines"
	case kind == reflect.Float32 || kind == reflect.Float64:
		return "a number"
	}
	return fmt.Sprintf("a whole decimal number that fits %s", t.Kind())
}
