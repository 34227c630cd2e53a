package spec

import (
	"bytes"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
)

// What Encode writes is what a node reads.
func FuzzEncodeKeepsText(f *testing.F) {
	for _, text := range []string{
		"“quoted”", "null", "~", "0x10", "a: b", " a\n\tb\r\n", "{{ a }} $b %c", "\u2028", "\ufeff", "\n", "\x7f", "a\u0085b\n",
		"\u009f\uffff", "\ta\n", "\n a",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		image := &api.Image{Files: []api.File{{Path: "/a", Content: strings.ToValidUTF8(text, "?")}}}
		image.APIVersion, image.Kind = api.Version, "Image"
		encoded, err := Encode(image)
		if err != nil {
			t.Fatal(err)
		}
		docs, _ := api.Parse("f.yaml", bytes.NewReader(encoded)) // it lacks other fields
		if len(docs) != 1 {
			t.Fatalf("it cannot be read:\n%s", encoded)
		}
		if got, ok := docs[0].Object.(*api.Image); !ok || got.Files[0].Content != image.Files[0].Content {
			t.Errorf("%q became %q, by way of\n%s", text, got.Files[0].Content, encoded)
		}
	})
}
