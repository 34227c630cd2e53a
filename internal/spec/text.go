package spec

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text returns a user's file as UTF-8. It drops a byte order mark, and reads the UTF-16 that such a mark announces.
func Text(file []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	return string(text), err
}
