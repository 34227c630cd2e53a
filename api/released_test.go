package api_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/api"
)

// The files are as 0.1.0 and its API server wrote them, but for the lock's packages, which are cut to two.
func TestWhatTheReleaseStoredOpensWhole(t *testing.T) {
	for _, name := range []string{"image.yaml", "image.lock", "objects.yaml"} {
		text, errRead := os.ReadFile("testdata/0.1.0/" + name)
		documents, errParse := api.Parse(name, bytes.NewReader(text))
		whole, errYAML := yaml.YAMLToJSON(text)
		var list struct{ Items []json.RawMessage }
		if err := errors.Join(errRead, errParse, errYAML, json.Unmarshal(whole, &list)); err != nil {
			t.Fatal(err)
		}
		if list.Items == nil {
			list.Items = []json.RawMessage{whole}
		}
		if len(documents) != len(list.Items) {
			t.Fatalf("%s has %d objects, and %d were read", name, len(list.Items), len(documents))
		}
		for i, stored := range list.Items {
			read, errEncode := json.Marshal(documents[i].Object)
			// What was stored adds nothing to what was read.
			merged, errMerge := jsonpatch.MergePatch(read, stored)
			if err := errors.Join(errEncode, errMerge); err != nil || !jsonpatch.Equal(merged, read) {
				t.Errorf("%s: %v; it holds\n%s\nand was read as\n%s", name, err, stored, read)
			}
		}
	}
}
