// Comments prints the comments on the types of package api and their fields, as JSON. It runs in the checkout's root.
package main

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

func main() {
	files, _ := filepath.Glob("api/*.go") // the pattern is constant
	comments := map[string]string{}
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			log.Fatal(err)
		}
		for _, declaration := range file.Decls {
			if d, ok := declaration.(*ast.GenDecl); ok && d.Tok == token.TYPE {
				addType(comments, d)
			}
		}
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(comments); err != nil {
		log.Fatal(err)
	}
}

var marker = regexp.MustCompile(`(?m)^\+.*`)

func addType(comments map[string]string, d *ast.GenDecl) {
	add := func(key string, doc *ast.CommentGroup) {
		if text := strings.Join(strings.Fields(marker.ReplaceAllString(doc.Text(), "")), " "); text != "" {
			comments[key] = text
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
