package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"strings"
)

// comments maps TYPE and TYPE.FIELD to their comments.
type comments map[string]string

func readComments(dir string) (comments, error) {
	files, _ := filepath.Glob(dir + "/*.go") // the pattern is constant
	found := comments{}
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			return nil, fmt.Errorf("reading the comments: %w", err)
		}
		for _, declaration := range file.Decls {
			if d, ok := declaration.(*ast.GenDecl); ok && d.Tok == token.TYPE {
				addType(found, d)
			}
		}
	}
	return found, nil
}

var marker = regexp.MustCompile(`(?m)^\+.*`)

func addType(found comments, d *ast.GenDecl) {
	add := func(key string, doc *ast.CommentGroup) {
		if text := strings.Join(strings.Fields(marker.ReplaceAllString(doc.Text(), "")), " "); text != "" {
			found[key] = text
		}
	}
	t, ok := d.Specs[0].(*ast.TypeSpec)
	if !ok || !t.Name.IsExported() {
		return
	}
	add(t.Name.Name, d.Doc)
	if fields, ok := t.Type.(*ast.StructType); ok {
		for _, field := range fields.Fields.List {
			for _, name := range field.Names {
				add(t.Name.Name+"."+name.Name, field.Doc)
			}
		}
	}
}
