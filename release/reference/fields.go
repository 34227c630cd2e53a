package main

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodekiln/nodekiln/api"
)

const fieldsIntro = `# Fields

<!-- "make generate" writes this page from the comments in api/. -->

These are the fields of the three kinds that you write. Each document also has "apiVersion: nodekiln.dev/v1" and its "kind".
A "*" stands for a key that you choose, and "[]" for an item of a list.
nodekiln writes the Lock and the KilnNode itself: "nodekiln schema" and "kubectl explain" describe those.
`

// fieldLister writes one line for each field, and keeps an error for each that has no description.
type fieldLister struct {
	described comments
	page      strings.Builder
	errs      []error
}

func fieldsPage(described comments) (string, error) {
	l := &fieldLister{described: described}
	l.page.WriteString(strings.ReplaceAll(fieldsIntro, `"`, "`"))
	for _, kind := range []struct {
		name, prefix string
		fields       reflect.Type
	}{
		{"Image", "", reflect.TypeFor[api.Image]()},
		{"NodeConfig", "", reflect.TypeFor[api.NodeConfig]()},
		{"KilnPool", "spec.", reflect.TypeFor[api.KilnPoolSpec]()},
	} {
		fmt.Fprintf(&l.page, "\n## %s\n\nThe %s\n\n", kind.name, described[kind.name])
		l.list(kind.fields, kind.prefix, "")
	}
	return l.page.String(), errors.Join(l.errs...)
}

func (l *fieldLister) list(t reflect.Type, prefix, indent string) {
	if t.Kind() != reflect.Struct || t.PkgPath() != reflect.TypeFor[api.Image]().PkgPath() {
		return
	}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous {
			l.list(field.Type, prefix, indent)
			continue
		}
		key := t.Name() + "." + field.Name
		predicate, ok := strings.CutPrefix(l.described[key], field.Name+" ")
		if !ok {
			l.errs = append(l.errs, fmt.Errorf("api.%s has no description; give it a comment that begins with its name", key))
		}
		kind := typeName(field.Type)
		if options == "" {
			kind += ", required"
		}
		fmt.Fprintf(&l.page, "%s- `%s` (%s) %s\n", indent, prefix+name, kind, predicate)
		inner, suffix := element(field.Type)
		l.list(inner, prefix+name+suffix+".", indent+"  ")
	}
}

// element returns what a field holds, and how a path reaches that.
func element(t reflect.Type) (inner reflect.Type, suffix string) {
	switch t.Kind() {
	case reflect.Pointer:
		return t.Elem(), ""
	case reflect.Slice:
		return t.Elem(), "[]"
	case reflect.Map:
		return t.Elem(), ".*"
	}
	return t, ""
}

func typeName(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[metav1.Duration]():
		return "duration"
	case reflect.TypeFor[intstr.IntOrString]():
		return "number or percentage"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return typeName(t.Elem())
	case reflect.Struct:
		return "object"
	case reflect.Slice:
		return "list"
	case reflect.Map:
		return "map"
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "true or false"
	}
	return "number"
}
