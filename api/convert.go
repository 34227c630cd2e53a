package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubelet "k8s.io/kubelet/config/v1beta1"
)

var null = json.RawMessage("null")

// convert turns YAML into the JSON that type t reads. The type, not YAML's
// guess, decides what a scalar is, so 20.04 and 1.10 stay as typed. A faulty
// value is reported and becomes null.
func (c *checker) convert(n *yaml.Node, t reflect.Type, field string) json.RawMessage {
	n = resolve(n)
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch t {
	case reflect.TypeFor[KubeletSettings]():
		t = reflect.TypeFor[kubelet.KubeletConfiguration]()
	case reflect.TypeFor[metav1.FieldsV1]():
		return null // the API server's bookkeeping, in a dumped object
	}
	switch {
	case isNull(n):
		return null
	case hasCurlyQuotes(n, field):
		c.add(field, "is in curly quotes, which YAML takes for part of the text", curlyRemedy)
		c.unread[field] = true
		return null
	case n.Kind == yaml.ScalarNode:
		if value := scalar(n, t); value != nil {
			return value
		}
	case n.Kind == yaml.SequenceNode && t.Kind() == reflect.Slice:
		return c.convertList(n, t.Elem(), field)
	case n.Kind == yaml.MappingNode && (t.Kind() == reflect.Map || t.Kind() == reflect.Struct && scalarForms[t.Name()] == ""):
		return c.convertMapping(n, t, field)
	}
	c.add(field, "cannot be "+describe(n, field), "write "+expected(t))
	c.unread[field] = true
	return null
}

func (c *checker) convertList(n *yaml.Node, elem reflect.Type, field string) json.RawMessage {
	items := make([]json.RawMessage, len(n.Content))
	for i, item := range n.Content {
		c.doc.lines[index(field, i)] = item.Line
		items[i] = c.convert(item, elem, index(field, i))
	}
	return encode(items)
}

func (c *checker) convertMapping(n *yaml.Node, t reflect.Type, field string) json.RawMessage {
	known := fieldsOf(t)
	out := map[string]json.RawMessage{}
	for _, e := range entries(n) {
		name := e.key.Value
		if e.key.Kind != yaml.ScalarNode || len(name) > maxKey {
			c.add(field, "has a key that is not a name", "write `key: value`, and fill in any {{ template }}")
			c.unread[field] = true
			continue
		}
		path := strings.TrimPrefix(field+"."+name, ".")
		first := c.doc.lines[path]
		c.doc.lines[path] = e.key.Line
		switch {
		case hasCurlyQuotes(e.key, path):
			c.add(path, "is in curly quotes, which YAML takes for part of the name", curlyRemedy)
		case out[name] != nil:
			c.add(path, fmt.Sprintf("already set on line %d", first), "keep one of the two")
		case t.Kind() == reflect.Map:
			out[name] = c.convert(e.value, t.Elem(), path)
		case known[name] == nil && field == "" && (c.refuseDocker(path, name) || c.refuseDocker(path, e.value.Value)):
		case known[name] == nil:
			c.add(path, "unknown field", suggest(name, slices.Sorted(maps.Keys(known))))
		case !isNull(e.value):
			out[name] = c.convert(e.value, known[name], path)
		}
	}
	if t.Kind() == reflect.Struct {
		// A refused value is left out: a duration would refuse the null as well, with no line.
		maps.DeleteFunc(out, func(_ string, value json.RawMessage) bool { return bytes.Equal(value, null) })
	}
	return encode(out)
}

func fieldsOf(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	if t.Kind() != reflect.Struct {
		return fields
	}
	for f := range t.Fields() {
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name == "" && f.Anonymous:
			maps.Copy(fields, fieldsOf(f.Type))
		case name != "" && name != "-":
			fields[name] = f.Type
		}
	}
	return fields
}

func encode[T string | []json.RawMessage | map[string]json.RawMessage](value T) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // these types always encode, and their parts were checked
	}
	return text
}
