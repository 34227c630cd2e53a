// Package schema describes the kinds to editors, as JSON Schema. It covers names and types; `validate` checks more.
package schema

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

// comments maps TYPE and TYPE.FIELD to the comments of package api. `make generate` writes it.
//
//go:embed comments.json
var comments []byte

var kinds = []reflect.Type{
	reflect.TypeFor[api.Image](), reflect.TypeFor[api.Lock](), reflect.TypeFor[api.NodeConfig](), reflect.TypeFor[api.KilnPool](),
	reflect.TypeFor[api.KilnNode](),
}

// words holds what an editor may offer, by TYPE or TYPE.FIELD.
var words = map[string][]string{
	"Platform": {"aws", "azure", "qemu"}, "Arch": {"amd64", "arm64"}, "GuardPolicy": {"uplink", "deny", "unmanaged"},
	"Distro": {"debian", "flatcar", "ubuntu"}, "Cloud": {"none", "aws", "azure"}, "DrainPolicy": {"Auto", "Always", "Never"},
	"Hardening": {"default", "cis"}, "ClusterSource": {"nodeadm", "kubeadm"},
	"Taint.Effect": {"NoSchedule", "PreferNoSchedule", "NoExecute"}, "Window.Days": {"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"},
}

// For returns the schema of one kind or, for "", one that picks by a document's kind.
func For(kind string) (*jsonschema.Schema, error) {
	var d describer
	if err := json.Unmarshal(comments, &d); err != nil {
		return nil, fmt.Errorf("reading the fields' descriptions: %w", err)
	}
	const draft = "http://json-schema.org/draft-07/schema#"
	all := &jsonschema.Schema{
		Schema: draft, Title: "nodekiln", Type: "object", Required: []string{"kind"}, Properties: map[string]*jsonschema.Schema{"kind": {}},
	}
	for _, t := range kinds {
		s := d.of(t, nil)
		s.Title, s.Description, s.Required = t.Name(), d[t.Name()], append(s.Required, "apiVersion", "kind")
		s.Properties["apiVersion"], s.Properties["kind"] = oneOf(api.Version), oneOf(t.Name())
		if s.Properties["extends"] != nil {
			// The Image that it extends may supply the others.
			s.If, s.Else = &jsonschema.Schema{Required: []string{"extends"}}, &jsonschema.Schema{Required: s.Required}
			s.Required = []string{"name", "apiVersion", "kind"}
		}
		if cluster := s.Properties["cluster"]; cluster != nil {
			// One for each way to join.
			for _, fields := range [][]string{{"server", "token"}, {"server", "eks"}, {"from"}} {
				cluster.AnyOf = append(cluster.AnyOf, &jsonschema.Schema{Required: fields})
			}
		}
		if strings.EqualFold(kind, t.Name()) {
			s.Schema = draft
			return s, nil
		}
		all.Properties["kind"].Enum = append(all.Properties["kind"].Enum, t.Name())
		all.AllOf = append(all.AllOf, &jsonschema.Schema{
			If: &jsonschema.Schema{Required: []string{"kind"}, Properties: map[string]*jsonschema.Schema{"kind": oneOf(t.Name())}}, Then: s,
		})
	}
	if kind != "" {
		return nil, exit.Refuse("there is no kind %q; use Image, Lock, NodeConfig, KilnPool or KilnNode, or none for all", kind)
	}
	return all, nil
}

func oneOf(allowed ...string) *jsonschema.Schema {
	s := &jsonschema.Schema{}
	for _, word := range allowed {
		s.Enum = append(s.Enum, word)
	}
	return s
}

// either allows null too, which stands for a field left out.
func either(types ...string) *jsonschema.Schema {
	return &jsonschema.Schema{Types: append(types, "null")}
}

type describer map[string]string

// of follows api.Parse, for which a scalar counts as typed.
func (d describer) of(t reflect.Type, allowed []string) *jsonschema.Schema {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == reflect.TypeFor[api.KubeletSettings]() {
		t = reflect.TypeFor[kubelet.KubeletConfiguration]()
	}
	ours, custom := t.PkgPath() == kinds[0].PkgPath(), reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
	if ours && allowed == nil {
		allowed = words[t.Name()]
	}
	s := either("object")
	if custom {
		s = either("object", "string", "number")
	}
	switch kind := t.Kind(); {
	case custom && !ours:
	case kind == reflect.Struct:
		s.Properties, s.AdditionalProperties = map[string]*jsonschema.Schema{}, &jsonschema.Schema{Not: &jsonschema.Schema{}}
		d.addFields(s, t)
	case kind == reflect.Map:
		s.AdditionalProperties = d.of(t.Elem(), nil)
	case kind == reflect.Slice:
		s = either("array")
		s.Items = d.of(t.Elem(), allowed)
	case allowed != nil:
		s = oneOf(allowed...)
	case kind == reflect.String:
		s = either("string", "number", "boolean")
	case kind == reflect.Bool:
		s = either("boolean", "string")
		s.Pattern = "^(true|false|yes|no|on|off)$"
	default:
		s = either("number", "string")
		s.Pattern = "^-?[0-9.]+$"
	}
	return s
}

func (d describer) addFields(s *jsonschema.Schema, t reflect.Type) {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous {
			d.addFields(s, field.Type)
		} else if key := t.Name() + "." + field.Name; name != "" && name != "-" {
			s.Properties[name] = d.of(field.Type, words[key])
			if t.PkgPath() != kinds[0].PkgPath() {
				continue
			}
			s.Properties[name].Description = cmp.Or(d[key], d[field.Type.Name()])
			if options == "" && !strings.HasSuffix(t.Name(), "Status") {
				s.Required = append(s.Required, name)
			}
		}
	}
}
