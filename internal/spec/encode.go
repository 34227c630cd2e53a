package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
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
	if err := yaml.Unmarshal(ForYAML(text), &tree); err != nil {
		return nil, err
	}
	dropJSONStyle(&tree)
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(&tree), encoder.Close())
	return out.Bytes(), err
}

// ForYAML escapes the characters that JSON leaves bare, and that a YAML parser refuses or takes for a line's end.
func ForYAML(json []byte) []byte {
	var out []byte
	for _, r := range string(json) {
		if needsEscape(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}

func needsEscape(r rune) bool {
	return 0x7f <= r && r <= 0x9f || r == 0x2028 || r == 0x2029 || r == 0xfeff || r == 0xfffe || r == 0xffff
}

func dropJSONStyle(n *yaml.Node) {
	// Bare, text in curly quotes would be refused as a slip, and a block that begins with a tab cannot be parsed.
	first, _ := utf8.DecodeRuneInString(n.Value)
	if !unicode.Is(unicode.Quotation_Mark, first) && !unicode.IsSpace(first) && !strings.ContainsFunc(n.Value, needsEscape) {
		n.Style = 0
	}
	for _, child := range n.Content {
		dropJSONStyle(child)
	}
}
