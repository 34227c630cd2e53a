package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Object is an *Image, *Lock, *NodeConfig, *KilnPool, *KilnNode or *KilnPackageSet.
type Object interface {
	// check reports faults, and fills in defaults.
	check(c *checker)
}

var kinds = map[string]func() Object{
	"Image":      func() Object { return &Image{} },
	"Lock":       func() Object { return &Lock{} },
	"NodeConfig": func() Object { return &NodeConfig{} },
	"KilnPool":   func() Object { return &KilnPool{} },
	"KilnNode":   func() Object { return &KilnNode{} },

	"KilnPackageSet": func() Object { return &KilnPackageSet{} },
}

// Document is one decoded object, and where its fields stand in its file.
type Document struct {
	Object Object

	file  string
	lines map[string]int
	// origins says where each field was written that an Image has from another, or that has moved in a merged list.
	origins map[string]origin
}

// File returns the name that the document was read under.
func (d Document) File() string { return d.file }

// Has reports whether the document names a field, so that its value is no default.
func (d Document) Has(field string) bool { return d.lines[field] != 0 }

// Problem places a fault at a field such as "files[0].mode" or, if the field
// was left out, at its nearest parent.
func (d Document) Problem(field, cause, remedy string) Problem {
	for at := field; at != ""; at = parentOf(at) {
		if from, found := d.origins[at]; found {
			return from.doc.Problem(from.field+field[len(at):], cause, remedy)
		}
	}
	at := field
	for at != "" && d.lines[at] == 0 {
		at = parentOf(at)
	}
	return Problem{File: d.file, Line: d.lines[at], Field: redact(field), Cause: redact(cause), Remedy: remedy}
}

func parentOf(field string) string { return field[:max(strings.LastIndexAny(field, ".["), 0)] }

var strayToken = regexp.MustCompile(`\b([a-z0-9]{6})\.[a-z0-9]{16}\b`)

// redact hides a token that a slip has put in the wrong place, since problems reach a node's console.
func redact(text string) string { return strayToken.ReplaceAllString(text, "$1.[secret]") }

// Parse decodes, defaults and validates every YAML or JSON document in r. Faults
// of the content come as Problems, beside as much as could be decoded.
func Parse(file string, r io.Reader) ([]Document, error) {
	return ParseWith(file, r, func(string) (io.ReadCloser, error) { return nil, errors.New("this program opens no other file") })
}

// ParseWith is Parse for a file whose Image may extend another. open takes that one's path.
func ParseWith(file string, r io.Reader, open func(path string) (io.ReadCloser, error)) ([]Document, error) {
	return parser{open: open}.parse(file, r)
}

type parser struct {
	open func(path string) (io.ReadCloser, error)
	// extenders lists the files that have led to this one by `extends`.
	extenders []string
}

func (p parser) parse(file string, r io.Reader) ([]Document, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", file, err)
	}
	if len(text) > maxSize {
		return nil, Problems{{File: file, Line: 1, Cause: "the file is over 1 MiB", Remedy: "move large content to files of its own"}}
	}
	var (
		docs     []Document
		problems Problems
	)
	limits := budget{left: maxSize}
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var tree yaml.Node
		if err := stream.Decode(&tree); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			problems = append(problems, syntaxProblem(file, string(text), err))
			break
		}
		root := tree.Content[0]
		if isNull(root) {
			continue
		}
		if excess := limits.spend(root, 1); excess != nil {
			excess.File = file
			return nil, append(problems, *excess)
		}
		for _, item := range items(root) {
			doc, found := p.decode(file, item)
			if doc.Object != nil {
				docs = append(docs, doc)
			}
			problems = append(problems, found...)
		}
	}
	if len(problems) > 0 {
		slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
		return docs, problems
	}
	if len(docs) == 0 {
		return nil, Problems{{File: file, Line: 1, Cause: "the file holds no document", Remedy: "`nodekiln init` writes starters"}}
	}
	return docs, nil
}

// items opens the List in which kubectl prints several objects.
func items(root *yaml.Node) []*yaml.Node {
	fields := map[string]*yaml.Node{"kind": root, "items": root}
	if root.Kind == yaml.MappingNode {
		for _, e := range entries(root) {
			fields[e.key.Value] = e.value
		}
	}
	if !slices.Contains([]string{"List", "KilnPoolList", "KilnNodeList"}, fields["kind"].Value) ||
		fields["items"].Kind != yaml.SequenceNode {
		return []*yaml.Node{root}
	}
	list := make([]*yaml.Node, len(fields["items"].Content))
	for i, item := range fields["items"].Content {
		list[i] = resolve(item)
	}
	return list
}

func (p parser) decode(file string, root *yaml.Node) (Document, Problems) {
	c := &checker{doc: Document{file: file, lines: map[string]int{"": root.Line}}, unread: map[string]bool{}}
	if root.Kind != yaml.MappingNode {
		c.add("", "the document is not a mapping", "start it with apiVersion and kind")
		return c.doc, c.problems
	}
	head := map[string]string{}
	for _, e := range entries(root) {
		head[e.key.Value] = e.value.Value
		c.doc.lines[e.key.Value] = e.key.Line
	}
	// kubectl reads the other kinds too, and takes them only in their own letter case.
	if kind := matchCase(head["kind"], "Image", "Lock", "NodeConfig"); kind == "Image" || kind == "Lock" || kind == "NodeConfig" {
		head["kind"], head["apiVersion"] = kind, matchCase(head["apiVersion"], Version)
	}
	oneOf(c, "apiVersion", head["apiVersion"], Version)
	if !oneOf(c, "kind", head["kind"], slices.Sorted(maps.Keys(kinds))...) {
		return c.doc, c.problems
	}
	object := kinds[head["kind"]]()
	if err := json.Unmarshal(c.convert(root, reflect.TypeOf(object), ""), object); err != nil {
		c.add("", err.Error(), "correct that value")
		return c.doc, c.problems
	}
	if typed, ok := object.(schema.ObjectKind); ok {
		typed.SetGroupVersionKind(schema.FromAPIVersionAndKind(head["apiVersion"], head["kind"]))
	}
	if image, isImage := object.(*Image); isImage && image.Extends != "" && (c.problems != nil || !p.extend(c, image)) {
		return c.doc, c.problems
	}
	c.doc.Object = object
	// An Image that another extends need not be whole.
	if p.extenders == nil {
		object.check(c)
	}
	return c.doc, c.problems
}
