package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/nodekiln/nodekiln/api"
)

// Encode writes an object as YAML, with its fields in the order of its type.
func Encode(object api.Object) ([]byte, error) {
	text, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	var tree yaml.Node
	if err := yaml.Unmarshal(text, &tree); err != nil {
		return nil, err
	}
	dropJSONStyle(&tree)
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(&tree), encoder.Close())
	return out.Bytes(), err
}

func dropJSONStyle(n *yaml.Node) {
	// Bare, text in curly quotes would be refused as a slip.
	if first, _ := utf8.DecodeRuneInString(n.Value); !unicode.Is(unicode.Quotation_Mark, first) {
		n.Style = 0
	}
	for _, child := range n.Content {
		dropJSONStyle(child)
	}
}
