// Reference writes the files that are made from the code: two pages of the manual, and the descriptions in `nodekiln schema`.
// It runs in the checkout's root.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
)

func main() {
	files, err := generate("api")
	if err != nil {
		log.Fatal(err)
	}
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generate returns each file's text, by its path in the checkout.
func generate(apiDir string) (map[string]string, error) {
	described, err := readComments(apiDir)
	if err != nil {
		return nil, err
	}
	encoded, err := json.MarshalIndent(described, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("encoding the comments: %w", err)
	}
	fields, err := fieldsPage(described)
	return map[string]string{
		"cli/internal/schema/comments.json": string(encoded) + "\n",
		"docs/commands.md":                  commandsPage(),
		"docs/fields.md":                    fields,
	}, err
}
