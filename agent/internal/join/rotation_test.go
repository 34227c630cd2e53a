package join_test

import (
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode/booted"
	"github.com/nodekiln/nodekiln/agent/internal/join"
	"github.com/nodekiln/nodekiln/agent/internal/system/kube"
)

func TestOnlyACertificateOfALaterCAInTheBundleIsStale(t *testing.T) {
	n := booted.New(t)
	own, other, held := n.Cluster.CA(), fakenode.NewVendor(t).Cluster.CA(), n.Read(kube.CredentialFile)
	for _, c := range []struct {
		bundle, certificate string
		want                bool
	}{{own, held, true}, {own + other, held, true}, {other + own, held, false}, {other + own, "", true}} {
		n.Write(kube.CAFile, c.bundle)
		if got := join.FromFirstCA(n.Machine(), []byte(c.certificate)); got != c.want {
			t.Errorf("want %t for %+v", c.want, c)
		}
	}
}
