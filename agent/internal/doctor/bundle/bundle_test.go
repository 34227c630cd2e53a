package bundle

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
)

func TestNoFileOfABundleHoldsTheToken(t *testing.T) {
	n := fakenode.New(t)
	n.Outputs["journalctl --no-pager"] = "joined with " + fakenode.Token
	var packed bytes.Buffer
	n.Must(Write(t.Context(), &packed, n.Machine(), n.ConfigPath(), map[string][]byte{"status.json": []byte(fakenode.Token)}))
	unzipped, err := gzip.NewReader(&packed)
	n.Must(err)
	archive, err := io.ReadAll(unzipped)
	n.Must(err)
	fakenode.Contains(t, string(archive), "journal-kubelet.txt", "joined with abcdef.[secret]", "node.yaml", "pool: web", "status.json")
	if _, secret, _ := strings.Cut(fakenode.Token, "."); bytes.Contains(archive, []byte(secret)) {
		t.Error("it holds the token")
	}
}
